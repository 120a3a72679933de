//! Keys as other tools write them. Each command that a refusal gives is run.

use std::process::Command;

use hip_testkit::lab::Outcome;
use hip_testkit::testdata;
use tempfile::TempDir;

/// With what a shell would act on.
const NAME: &str = "my key's $HOME";

/// Runs `make`, which writes `key` from `id.pem`, and gives that file the name [`NAME`].
fn make(original: &str, make: &str) -> TempDir {
    let (folder, original) = (tempfile::tempdir().unwrap(), testdata("keys").join(original));
    std::fs::copy(original, folder.path().join("id.pem")).unwrap();
    sh(&folder, &format!("chmod 600 id.pem; {make}"));
    std::fs::rename(folder.path().join("key"), folder.path().join(NAME)).unwrap();
    folder
}

/// With no terminal, so that a passphrase is read from standard input.
fn sh(folder: &TempDir, script: &str) {
    let mut command = Command::new("setsid");
    command.args(["--wait", "sh", "-ec", script]).current_dir(folder);
    Outcome::from(command.output().unwrap()).success();
}

fn id(folder: &TempDir, key: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hipctl"));
    command.args(["id", "--key", key]).current_dir(folder).output().unwrap().into()
}

#[test]
#[ignore = "needs openssl, ssh-keygen and puttygen"]
fn a_key_in_another_format_is_named_and_the_command_given_converts_it() {
    const OPENSSH: &str = "cp id.pem key; ssh-keygen -qp -N '' -f key";
    const EXPLICIT: &str = "openssl ec -in id.pem -param_enc explicit";
    const PKCS8: &str = "openssl pkcs8 -topk8 -in id.pem -out key";
    let putty = format!("{OPENSSH}; mv key ssh; puttygen ssh -o key");
    let pkcs12 = "openssl pkcs12 -export -nocerts -inkey id.pem -passout pass:secret -out key";
    for (original, script, format) in [
        ("p256.pem", OPENSSH, "OpenSSH's format"),
        ("rsa2048.pem", OPENSSH, "OpenSSH's format"),
        ("p384.pem", &putty, "PuTTY's format"),
        ("rsa2048.pem", &putty, "PuTTY's format"),
        ("p256.pem", &format!("{PKCS8} -nocrypt -outform DER"), "DER"),
        ("p256.pem", &format!("{PKCS8} -passout pass:secret -outform DER"), "DER"),
        ("p384.pem", "openssl ec -in id.pem -outform DER -out key", "DER"),
        ("rsa2048.pem", "openssl rsa -in id.pem -traditional -outform DER -out key", "DER"),
        ("p256.pem", &format!("{EXPLICIT} -out key"), "explicit"),
        ("p384.pem", &format!("{EXPLICIT} | openssl pkey -out key"), "explicit"),
        ("p256.pem", &format!("{PKCS8} -passout pass:secret"), "passphrase"),
        ("p256.pem", pkcs12, "PKCS#12"),
    ] {
        let folder = make(original, script);
        let (before, refusal) =
            (std::fs::read(folder.path().join(NAME)).unwrap(), id(&folder, NAME));
        refusal.fails_with(format);
        sh(&folder, &format!("echo secret | ({})", refusal.stderr.split('`').nth(1).unwrap()));
        let converted = id(&folder, &format!("{NAME}.converted")).success();
        assert_eq!(converted, id(&folder, "id.pem").success(), "{script}");
        assert_eq!(std::fs::read(folder.path().join(NAME)).unwrap(), before);
        sh(&folder, "test $(stat -c %a ./*.converted) = 600");
    }
}

#[test]
#[ignore = "needs openssl, ssh-keygen and puttygen"]
fn a_file_that_no_command_can_convert_is_named_without_one() {
    const CERTIFICATE: &str = "openssl req -x509 -key id.pem -subj /CN=a -out key";
    const ED25519: &str = "ssh-keygen -q -t ed25519 -N ''";
    for (script, cause) in [
        ("ssh-keygen -y -f id.pem > key", "SSH public key"),
        ("ssh-keygen -e -f id.pem > key", "SSH public key"),
        (CERTIFICATE, "a certificate"),
        (&format!("{CERTIFICATE} -outform DER"), "a certificate in DER form"),
        ("openssl pkey -in id.pem -pubout -outform DER -out key", "a public key"),
        (&format!("{ED25519} -f key"), "not ECDSA on P-256"),
        (&format!("{ED25519} -f ssh; puttygen ssh -o key"), "PuTTY's format, and is not ECDSA"),
    ] {
        let refusal = id(&make("p256.pem", script), NAME);
        refusal.fails_with(cause);
        assert!(!refusal.stderr.contains('`'), "{}", refusal.stderr);
    }
}
