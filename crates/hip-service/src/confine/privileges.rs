//! The user and the capabilities.

use std::io;

use nix::unistd::{User, geteuid, setgroups, setresgid, setresuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Needs;

/// Returns the names of the capabilities that are kept.
pub(super) fn reduce(
    user: Option<&User>,
    needs: &Needs,
    manages_network: bool,
) -> io::Result<Vec<String>> {
    thread::set_no_new_privs(true)?;
    // These take CAP_SETPCAP or a newer kernel, and add little to no_new_privs.
    thread::clear_ambient_capability_set().ok();
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        thread::remove_capability_from_bounding_set(capability).ok();
    }
    if let Some(user) = user.filter(|user| user.uid != geteuid()) {
        thread::set_keep_capabilities(true)?;
        setgroups(&[])?;
        setresgid(user.gid, user.gid, user.gid)?;
        setresuid(user.uid, user.uid, user.uid)?;
        thread::set_keep_capabilities(false)?;
    }

    let permitted = thread::capabilities(None)?.permitted;
    let set = |effective: CapabilitySet, bound: CapabilitySet| {
        let (effective, permitted) = (effective & permitted, bound & permitted);
        let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
        thread::set_capabilities(None, sets)
    };
    let mut kept = if manages_network { CapabilitySet::NET_ADMIN } else { CapabilitySet::empty() };
    if user.is_none() {
        // Root may have been given files in another user's folder.
        let mut best = (usize::MAX, kept);
        let extras =
            [CapabilitySet::empty(), CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE];
        for candidate in extras.map(|extra| kept | extra) {
            set(candidate, permitted)?;
            let denied = needs.denied().count();
            if denied < best.0 {
                best = (denied, candidate);
            }
        }
        kept = best.1;
    }
    set(kept, kept)?;
    Ok((kept & permitted).iter_names().map(|(name, _)| format!("CAP_{name}")).collect())
}
