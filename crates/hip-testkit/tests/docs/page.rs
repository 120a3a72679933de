//! Takes the commands from a page and runs them. CONTRIBUTING.md describes the code blocks.

use std::collections::VecDeque;
use std::fs;
use std::net::Ipv4Addr;

use hip_testkit::lab::wait_for;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::network::Network;
use crate::root;

/// These do no harm twice, so they are repeated until the hosts have caught up with the page.
const QUERIES: [&str; 8] = [
    "hipctl network exit",
    "hipctl member list",
    "hipctl status",
    "hipctl doctor",
    "hipctl decode",
    "ping ",
    "curl ",
    "tshark ",
];

pub enum Step {
    Heading(String),
    Command {
        host: String,
        line: String,
        shown: String,
    },
    Settings {
        host: String,
        file: String,
        text: String,
    },
    /// A shell block that names no host.
    Unchecked,
}

/// The steps that have not run yet.
pub struct Page(pub VecDeque<Step>);

impl Page {
    pub fn open(path: &str) -> Self {
        let text = fs::read_to_string(root().join(path)).unwrap();
        let (mut page, mut info, mut body) = (Self(VecDeque::new()), String::new(), String::new());
        for event in Parser::new(&text) {
            match event {
                Event::Start(Tag::Heading { .. }) => body.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(fence))) => {
                    info = fence.into_string();
                    body.clear();
                }
                Event::Text(text) | Event::Code(text) => body.push_str(&text),
                Event::End(TagEnd::Heading(_)) => page.0.push_back(Step::Heading(body.clone())),
                Event::End(TagEnd::CodeBlock) => page.add_block(&info, &body),
                _ => {}
            }
        }
        page
    }

    fn add_block(&mut self, info: &str, body: &str) {
        match info.split_whitespace().collect::<Vec<_>>()[..] {
            ["console"] => {
                for line in body.lines() {
                    match line.split_once("$ ").filter(|(host, _)| !host.contains(' ')) {
                        Some((host, command)) => self.add_command(host, command),
                        None => self.add_output(line),
                    }
                }
            }
            ["sh", host] => body.lines().for_each(|line| self.add_command(host, line)),
            ["sh"] => self.0.push_back(Step::Unchecked),
            ["text", "output"] => body.lines().for_each(|line| self.add_output(line)),
            ["toml", host, file] => self.0.push_back(Step::Settings {
                host: host.into(),
                file: file.into(),
                text: body.into(),
            }),
            ["text" | "toml" | "tinyproxy" | "nginx"] => {}
            _ => panic!("a code block of an unknown kind: {info:?}"),
        }
    }

    fn add_command(&mut self, host: &str, line: &str) {
        self.0.push_back(Step::Command { host: host.into(), line: line.into(), shown: "".into() });
    }

    fn add_output(&mut self, line: &str) {
        let Some(Step::Command { shown, .. }) = self.0.back_mut() else {
            panic!("output that follows no command: {line}")
        };
        shown.extend([line, "\n"]);
    }

    /// Stops at a heading, so that the test can do what the page says only in words.
    pub fn run_until(&mut self, heading: &str, network: &mut Network) {
        loop {
            match self.0.pop_front().unwrap_or_else(|| panic!("no heading {heading:?}")) {
                Step::Heading(found) if found == heading => return,
                step => step.run(network),
            }
        }
    }

    pub fn run(self, network: &mut Network) {
        self.0.into_iter().for_each(|step| step.run(network));
    }
}

impl Step {
    fn run(self, network: &mut Network) {
        match self {
            Self::Heading(_) => {}
            Self::Unchecked => panic!("a shell block names no host"),
            Self::Command { host, line, shown } => {
                println!("{host}$ {line}");
                let output = run_command(network, &host, &network.with_hits(&line), &shown);
                print!("{output}");
                network.note_hit(&host, &output);
            }
            Self::Settings { host, file, text } => {
                network[&host].add_settings(&file, &network.with_hits(&text));
            }
        }
    }
}

fn run_command(network: &mut Network, host: &str, line: &str, shown: &str) -> String {
    let mut last = LastOutput(String::new());
    if line.contains("# keeps running") {
        assert!(!shows("", shown), "the page must show how to tell that the command is ready");
        let process = network[host].start(line);
        wait_for(shown, || {
            assert!(!process.has_exited());
            shows(&process.output(), shown)
        });
        return process.output();
    }
    let bare = line.trim_start_matches("sudo ").replace("--config hipd.toml ", "");
    let is_query = QUERIES.iter().any(|query| bare.starts_with(query));
    wait_for(shown, || {
        let outcome = network[host].run(line);
        last.0 = outcome.stdout;
        let is_right =
            (outcome.code != Some(0)) == line.contains("# fails") && shows(&last.0, shown);
        assert!(is_right || is_query, "exit status {:?}; the page shows:\n{shown}", outcome.code);
        is_right
    });
    last.0.clone()
}

/// Printed if the test fails.
struct LastOutput(String);

impl Drop for LastOutput {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the command printed:\n{}", self.0);
        }
    }
}

/// Whether the lines that the page shows are among those of the output, in their order.
fn shows(output: &str, shown: &str) -> bool {
    let mut lines = output.lines().map(stable_words);
    let wanted = shown.lines().filter(|line| !["", "..."].contains(&line.trim()));
    wanted.map(stable_words).all(|line| lines.any(|found| found == line))
}

/// Times, counts, ports and HITs differ between runs, so of all words with digits only IPv4 addresses count.
fn stable_words(line: &str) -> Vec<&str> {
    let words = line.split_whitespace().filter(|word| !["B", "KiB"].contains(word)).map(|word| {
        let address = word.split([':', '/', ',']).next().unwrap();
        match address.parse::<Ipv4Addr>() {
            Ok(_) => address,
            Err(_) if word.contains(|c: char| c.is_ascii_digit()) => "0",
            Err(_) => word,
        }
    });
    words.collect()
}

#[test]
fn output_may_differ_from_the_page_only_in_numbers_and_in_further_lines() {
    let output = "PEER  STATE\nhub   established  192.0.2.1:10500  12s\nboard closed\n";
    assert!(shows(output, "...\nhub established 192.0.2.1:4000 3s\n\nboard closed"));
    for shown in [
        "hub closed 192.0.2.1:10500 12s",
        "hub established 192.0.2.2:10500 12s",
        "hub established",
        "board closed\nPEER STATE",
    ] {
        assert!(!shows(output, shown), "{shown}");
    }
}
