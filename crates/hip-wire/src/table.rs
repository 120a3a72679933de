//! The ordered maps behind an endpoint's tables. Each kind of B-tree costs some 3 KiB of code, and
//! holds room for eleven entries from the start.

#[cfg(not(feature = "small-tables"))]
pub(crate) type Table<K, V> = alloc::collections::BTreeMap<K, V>;
#[cfg(feature = "small-tables")]
pub(crate) type Table<K, V> = SmallTable<K, V>;

/// A sorted vector, for a table that has small entries and seldom changes.
pub(crate) type SmallTable<K, V> = litemap::LiteMap<K, V>;
