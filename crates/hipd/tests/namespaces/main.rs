//! The real programs on hosts made of network namespaces.

mod aliases;
mod allow;
mod applications;
mod coexistence;
mod compat;
mod confinement;
mod conformance;
mod crowd;
mod diagnosis;
mod doctor;
mod embedding;
mod fail_closed;
mod failures;
mod floods;
mod gateway;
mod hip_records;
mod isolation;
mod key_limits;
mod least_access;
mod mobility;
mod name_server;
mod names;
mod operations;
mod paths;
mod threads;
mod traversal;
