//! Sorting for the daemons, outside the path of packets.
//!
//! The standard library's sort costs 3 to 6 KB of code for each type and comparison, and `collect`
//! into a B-tree has one of its own. These functions share one, to keep within scripts/sizes.

use std::cmp::Ordering;

/// Equal items keep their order.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let mut places = sorted_places(items.len(), &|a, b| compare(&items[a], &items[b]));
    for index in 0..items.len() {
        // Each swap brings one item to its final place.
        while places[index] != index {
            let place = places[index];
            items.swap(index, place);
            places.swap(index, place);
        }
    }
}

/// Items with equal keys keep their order.
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

/// The items in ascending order, each once.
pub fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    sort_by(&mut items, T::cmp);
    items.dedup();
    items
}

/// Makes a B-tree by inserting one item at a time.
pub fn tree<C: Default + Extend<T>, T>(items: impl IntoIterator<Item = T>) -> C {
    let mut tree = C::default();
    tree.extend(items);
    tree
}

/// For each index, where its item belongs.
fn sorted_places(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let (mut indices, mut places) = (Vec::from_iter(0..len), vec![0; len]);
    indices.sort_by(|&a, &b| compare(a, b));
    for (place, index) in indices.into_iter().enumerate() {
        places[index] = place;
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_is_ordered_as_by_the_standard_library() {
        for len in 0..=5 {
            for digits in 0..5u32.pow(len) {
                let keys = (0..len).map(|at| digits / 5u32.pow(at) % 5);
                let set = std::collections::BTreeSet::from_iter(keys.clone());
                assert_eq!(distinct(keys.clone()), Vec::from_iter(set));

                let mut ours: Vec<_> = keys.zip(0..).collect();
                let mut expected = ours.clone();
                sort_by_key(&mut ours, |&(key, _)| key);
                expected.sort_by_key(|&(key, _)| key);
                assert_eq!(ours, expected);
            }
        }
    }
}
