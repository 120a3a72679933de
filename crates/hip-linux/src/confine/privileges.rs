//! The user and the capabilities.

use std::io;

use nix::unistd::{geteuid, getppid, setgroups, setresgid, setresuid};
use rustix::process;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Account, Needs};

/// Returns the names of the capabilities that are kept: the `wanted` ones, and any that files need.
pub(super) fn reduce(
    account: Option<&Account>,
    needs: &Needs,
    wanted: CapabilitySet,
) -> io::Result<Vec<String>> {
    forbid_new_privileges()?;
    let is_named = account.is_some_and(|account| account.is_named);
    if let Some(account) = account.filter(|account| account.uid != geteuid()) {
        // A user namespace may have no id but root's.
        switch_to(account).or_else(|error| if is_named { Err(error) } else { Ok(()) })?;
    }

    let permitted = thread::capabilities(None)?.permitted;
    let mut kept = wanted;
    if !is_named {
        // Whoever started us may have given us files that only root can reach.
        let mut best = (usize::MAX, kept);
        let extras =
            [CapabilitySet::empty(), CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE];
        for candidate in extras.map(|extra| kept | extra) {
            set(candidate & permitted, permitted)?;
            let denied = needs.denied().count();
            if denied < best.0 {
                best = (denied, candidate);
            }
        }
        kept = best.1;
    }
    kept &= permitted;
    set(kept, kept)?;
    Ok(kept.iter_names().map(|(name, _)| format!("CAP_{name}")).collect())
}

fn forbid_new_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    // These take CAP_SETPCAP or a newer kernel, and add little to no_new_privs.
    thread::clear_ambient_capability_set().ok();
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        thread::remove_capability_from_bounding_set(capability).ok();
    }
    Ok(())
}

fn set(effective: CapabilitySet, permitted: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}

fn switch_to(&Account { uid, gid, .. }: &Account) -> io::Result<()> {
    let (parent, death_signal) = (getppid(), process::parent_process_death_signal()?);
    thread::set_keep_capabilities(true)?;
    let switched = setgroups(&[])
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid));
    thread::set_keep_capabilities(false)?;
    // The kernel forgets this at a change of user, and we would outlive a parent that asked otherwise.
    if let Some(signal) = death_signal {
        process::set_parent_process_death_signal(Some(signal))?;
        if getppid() != parent {
            process::kill_process(process::getpid(), signal)?;
        }
    }
    Ok(switched?)
}
