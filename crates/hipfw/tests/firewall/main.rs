//! The inspector between simulated hosts, and the real programs in network namespaces.

mod bridged;
mod enrolment;
mod expiry;
mod fetching;
mod forgery;
mod hotspot;
mod legacy_rate;
mod lists;
mod operations;
mod verdicts;
mod wall;
