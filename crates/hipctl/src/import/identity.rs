//! Taking over the private key of OpenHIP or HIPL, as this host's identity for HIP version 1.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{self, Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hip_config::{Config, Editor};
use hip_crypto::v1::Identity;
use serde_json::json;

use super::entry::{Key, StoredIdentity, Unusable, parse_hit, quote};
use crate::arguments::Import;
use crate::context::Context;

const WEAKER: &str = "this identity is weaker: HIP version 1 rests on SHA-1";

pub(super) fn import(
    context: &Context,
    identity: &Identity,
    Import { dry_run, out, .. }: &Import,
) -> Result<()> {
    let (key, config) = match out {
        Some(out) => {
            check_absent(out)?;
            if !dry_run {
                store(identity, out, None)?;
            }
            (out.clone(), None)
        }
        None => {
            let path = context.config_path();
            (install(identity, &path, *dry_run)?, Some(path))
        }
    };

    let hit = identity.hit().to_string();
    let report = json!({
        "hit": hit, "identity_v1": key, "config": config, "dry_run": dry_run, "warnings": [WEAKER],
    });
    context.report(&report, |_| {
        let done = if *dry_run { "Would write" } else { "Wrote" };
        let next = match &config {
            _ if *dry_run => String::new(),
            Some(config) => format!(
                " It is `identity_v1` in {}; hipd reads it when it starts.",
                config.display()
            ),
            None => " To use it, name it as `identity_v1` in the config file.".into(),
        };
        format!("warning: {WEAKER}\n{done} the identity {hit} to {}.{next}", key.display())
    })
}

/// With several identities the user must choose, since other hosts know this one by its HIT.
pub(super) fn select(
    stored: Vec<Result<StoredIdentity, Unusable>>,
    wanted: Option<&str>,
) -> Result<Identity> {
    let describe = |one: &Result<StoredIdentity, Unusable>| match one {
        Ok(StoredIdentity { name, hit, .. }) => format!("{} ({hit})", quote(name)),
        Err(Unusable { line, reason }) => format!("an unusable one (line {line}: {reason})"),
    };
    let all = stored.iter().map(describe).collect::<Vec<_>>().join(", ");
    let mut matching = stored.into_iter().filter(|one| match (wanted, one) {
        (None, _) => true,
        (Some(wanted), Ok(one)) => {
            one.name.eq_ignore_ascii_case(wanted) || parse_hit(wanted) == Ok(one.hit)
        }
        (Some(_), Err(_)) => false,
    });
    match (matching.next(), matching.next()) {
        (Some(one), None) => {
            rebuild(&one.map_err(|Unusable { line, reason }| anyhow!("line {line}: {reason}"))?)
        }
        _ => bail!("--select must give the name or HIT of just one of its identities: {all}"),
    }
}

fn rebuild(stored: &StoredIdentity) -> Result<Identity> {
    let identity = match &stored.key {
        Key::Rsa { n, e, d, p, q } => Identity::from_rsa_parts(n, e, d, p, q),
        Key::Dsa { p, q, g, x } => Identity::from_dsa_parts(p, q, g, x),
    };
    let identity = identity.context("its key cannot be used")?;
    let (derived, written) = (identity.hit(), stored.hit);
    ensure!(derived == written, "its key has the HIT {derived}, but the file says {written}");
    Ok(identity)
}

/// Stores the key where the config file has it, or else adds a place there. Gives that place.
fn install(identity: &Identity, config_path: &Path, dry_run: bool) -> Result<PathBuf> {
    // Opening a config file makes its folder, which a dry run must not.
    if dry_run && !config_path.exists() {
        return destination(identity, &Config::default());
    }
    let mut editor = Editor::open(config_path)?;
    let key = destination(identity, editor.config())?;
    let is_named = editor.config().identity_v1.is_some();
    if !is_named {
        editor.set_identity_v1(&key)?;
    }
    if !dry_run {
        store(identity, &key, editor.config().identity.metadata().ok())?;
        if !is_named {
            editor.save().inspect_err(|_| drop(fs::remove_file(&key)))?;
        }
    }
    Ok(key)
}

fn destination(identity: &Identity, config: &Config) -> Result<PathBuf> {
    config.check_own_hit(identity.hit())?;
    let key = config.identity_v1.clone().unwrap_or(config.identity.with_file_name("v1.pem"));
    check_absent(&key)?;
    Ok(path::absolute(key)?)
}

fn check_absent(key: &Path) -> Result<()> {
    ensure!(
        key.symlink_metadata().is_err(),
        "{} already exists, and an identity is never replaced; choose another file with --out",
        key.display()
    );
    Ok(())
}

fn store(identity: &Identity, key: &Path, owner_like: Option<fs::Metadata>) -> Result<()> {
    hip_config::identity::store(key, &identity.to_pem()?)?;
    if let Some(other) = owner_like {
        // hipd may run as a user of its own. Only root can give a file away.
        lchown(key, Some(other.uid()), Some(other.gid())).ok();
    }
    Ok(())
}
