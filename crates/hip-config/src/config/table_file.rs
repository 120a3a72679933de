//! Changing one list of tables in a TOML file, and nothing else in it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml_edit::{ArrayOfTables, DocumentMut, Item, RawString, Table, Value};

use super::read_text;
use crate::files::{self, cannot_write};

/// One edit. Other editors of the same folder wait until this one is dropped.
pub(super) struct TableFile {
    /// With links followed, so that a link is not replaced by a file.
    target: PathBuf,
    /// With LF line ends, whatever the file has.
    text: String,
    /// What messages call the file.
    kind: &'static str,
    /// The key of the list.
    key: &'static str,
    uses_crlf: bool,
    _lock: File,
}

impl TableFile {
    /// A file that does not exist is taken as empty.
    pub(super) fn open(path: &Path, kind: &'static str, key: &'static str) -> Result<Self> {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let lock = files::create_parent(&target).and_then(|()| File::open(files::parent(&target)));
        let lock = lock
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(|error| cannot_write(kind, path, error))?;
        let text = match read_text(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Default::default(),
            text => text.with_context(|| format!("cannot read the {kind} {}", path.display()))?,
        };
        let (uses_crlf, text) = (text.contains("\r\n"), text.replace("\r\n", "\n"));
        Ok(Self { target, text, kind, key, uses_crlf, _lock: lock })
    }

    pub(super) fn target(&self) -> &Path {
        &self.target
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Chooses the list that the next edits change.
    pub(super) fn select(&mut self, key: &'static str) {
        self.key = key;
    }

    pub(super) fn set_text(&mut self, text: String) {
        self.text = text;
    }

    /// The text with one more table at its end.
    pub(super) fn with_added(&self, fill: impl FnOnce(&mut Table)) -> Result<String> {
        let mut document: DocumentMut = self.text.parse()?;
        let mut table = Table::new();
        fill(&mut table);
        // Comments at the end of the file stay where they are: above the new table.
        let mut above = raw_text(Some(document.trailing())).to_owned();
        if !above.is_empty() && !above.ends_with('\n') {
            above.push('\n');
        }
        if !self.text.trim().is_empty() && !self.text.ends_with("\n\n") {
            above.push('\n');
        }
        table.decor_mut().set_prefix(above);
        table.set_position(Some(isize::MAX));
        document.set_trailing("");
        self.tables(&mut document)?.push(table);
        Ok(document.to_string())
    }

    pub(super) fn with_changed(
        &self,
        index: usize,
        change: impl FnOnce(&mut Table),
    ) -> Result<String> {
        self.with_all_changed(|tables| {
            change(tables.get_mut(index).context("its table is missing")?);
            Ok(())
        })
    }

    pub(super) fn with_all_changed(
        &self,
        change: impl FnOnce(&mut ArrayOfTables) -> Result<()>,
    ) -> Result<String> {
        let mut document: DocumentMut = self.text.parse()?;
        change(self.tables(&mut document)?)?;
        Ok(document.to_string())
    }

    pub(super) fn without(&self, index: usize) -> Result<String> {
        let mut document: DocumentMut = self.text.parse()?;
        let tables = self.tables(&mut document)?;
        // A comment above a table may be about more than that table, so it stays.
        let above = raw_text(tables.get(index).and_then(|table| table.decor().prefix())).to_owned();
        tables.remove(index);
        if above.contains('#') {
            match tables.get_mut(index).map(Table::decor_mut) {
                Some(next) => next.set_prefix(above + raw_text(next.prefix())),
                None => document.set_trailing(above + raw_text(Some(document.trailing()))),
            }
        }
        Ok(document.to_string())
    }

    /// Keeps the file's mode and owner. A new one gets `mode`.
    pub(super) fn save(&self, mode: u32) -> Result<()> {
        let text = if self.uses_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        files::update(&self.target, text.as_bytes(), mode)
            .map_err(|error| cannot_write(self.kind, &self.target, error))
    }

    /// A list of inline tables is rewritten as `[[key]]` tables.
    fn tables<'a>(&self, document: &'a mut DocumentMut) -> Result<&'a mut ArrayOfTables> {
        let item = entry(document.as_table_mut(), self.key);
        *item =
            Item::ArrayOfTables(std::mem::take(item).into_array_of_tables().unwrap_or_default());
        item.as_array_of_tables_mut().context("expected a list of tables")
    }
}

/// Keeps the comments around the old value. `None` removes the key.
pub(super) fn set(table: &mut Table, key: &str, mut value: Option<Value>) {
    let item = entry(table, key);
    if let (Some(new), Some(old)) = (&mut value, item.as_value()) {
        *new.decor_mut() = old.decor().clone();
    }
    *item = value.map_or(Item::None, Item::Value);
}

/// Replaces a name in the list or the lone value of a key, and keeps the comments around it.
pub(super) fn rename(table: &mut Table, key: &str, old: &str, new: &str) {
    let values: Vec<&mut Value> = match entry(table, key).as_value_mut() {
        Some(Value::Array(list)) => list.iter_mut().collect(),
        lone => lone.into_iter().collect(),
    };
    for value in values {
        if value.as_str().is_some_and(|name| name.trim().eq_ignore_ascii_case(old)) {
            let decor = value.decor().clone();
            *value = new.into();
            *value.decor_mut() = decor;
        }
    }
}

/// The item of a key in whatever case it was written, made empty if absent.
fn entry<'a>(table: &'a mut Table, key: &str) -> &'a mut Item {
    let written =
        table.iter().map(|(written, _)| written).find(|written| written.eq_ignore_ascii_case(key));
    let written = written.unwrap_or(key).to_owned();
    table.entry(&written).or_insert(Item::None)
}

fn raw_text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}
