//! Links between pages, and the pages that comments and scripts name.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::{files, is_markdown, root};

/// The targets of the links and images that stay within the repository.
fn relative_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let targets = Parser::new_ext(&text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    targets.filter(|target| !target.contains(':')).map(|target| target.into_string()).collect()
}

/// The anchors that GitHub makes from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(&text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

/// The file that a link on `page` leads to, if that file and the anchor exist.
fn resolve(page: &Path, link: &str) -> Option<PathBuf> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() { page.into() } else { page.with_file_name(path) };
    let file = file.canonicalize().ok()?;
    (anchor.is_empty() || anchors(&file).iter().any(|known| known == anchor)).then_some(file)
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let pages = files(&root()).into_iter().filter(|file| is_markdown(file));
    let links: Vec<_> = pages
        .flat_map(|page| relative_links(&page).into_iter().map(move |link| (page.clone(), link)))
        .collect();
    assert!(links.len() > 100);
    let broken: Vec<_> =
        links.iter().filter(|(page, link)| resolve(page, link).is_none()).collect();
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_a_file_names_exists() {
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/-_.#".contains(c);
    let mut named = Vec::new();
    for file in files(&root()) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        let paths = text.split(|c| !is_in_path(c)).map(|word| word.trim_matches(['.', '/']));
        let pages = paths.filter(|path| path.starts_with("docs/") && path.contains(".md"));
        named.extend(pages.map(|page| (file.clone(), page.to_owned())));
    }
    assert!(named.len() > 20);
    named.retain(|(_, page)| resolve(&root().join("README.md"), page).is_none());
    assert!(named.is_empty(), "{named:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = root().join("docs/README.md");
    let listed: Vec<_> =
        relative_links(&index).iter().filter_map(|link| resolve(&index, link)).collect();
    let mut missing = files(&root().join("docs"));
    missing.retain(|file| is_markdown(file) && *file != index && !listed.contains(file));
    assert!(missing.is_empty(), "{missing:#?}");
}
