//! The man pages and completions.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

fn generate() -> TempDir {
    let share = tempfile::tempdir().unwrap();
    let status = Command::new(env!("CARGO_BIN_EXE_hip-manuals")).arg(share.path()).status();
    assert!(status.unwrap().success());
    share
}

#[test]
fn each_program_and_verb_has_a_page_and_each_shell_its_completions() {
    let share = generate();
    for (file, text) in [
        ("man/man8/hipd.8", "[default: /etc/hipd/hipd.toml"),
        ("man/man8/hipfw.8", "/etc/hipd/hipfw.toml]"),
        ("man/man1/hipctl.1", r"hipctl\-doctor(1)"),
        ("man/man1/hipctl-peer-add.1", r"\-\-persistent"),
        ("zsh/site-functions/_hipd", "--log-level"),
        ("fish/vendor_completions.d/hipfw.fish", "-l log-level"),
    ] {
        let written = fs::read_to_string(share.path().join(file)).unwrap();
        assert!(written.contains(text) && !written.contains("packaging"), "{file}:\n{written}");
    }
}

#[test]
fn bash_completes_a_flag_of_a_verb() {
    let script = "source bash-completion/completions/hipctl
        COMP_WORDS=(hipctl peer add --pers) COMP_CWORD=3; _hipctl hipctl --pers add; echo $COMPREPLY";
    let share = generate();
    let output = Command::new("bash").args(["-c", script]).current_dir(&share).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--persistent\n");
}
