//! A stable merge sort that ends, with every item kept, whatever its comparator answers.

use std::hint::select_unpredictable;

use ferrule_core::Cancel;

/// Sorts items, using `spare` of the same length.
pub fn sort(
    items: &mut [u64],
    spare: &mut [u64],
    cancel: &Cancel,
    less: &mut impl FnMut(u64, u64) -> bool,
) {
    if items.len() < 2 || cancel.check().is_err() {
        return;
    }
    let middle = items.len() / 2;
    sort(&mut items[..middle], spare, cancel, less);
    sort(&mut items[middle..], spare, cancel, less);
    if cancel.check().is_err() {
        return;
    }
    let front = &mut spare[..middle];
    front.copy_from_slice(&items[..middle]);
    let (mut left, mut right) = (0, middle);
    while left < middle && right < items.len() {
        let overtakes = less(items[right], front[left]);
        items[left + right - middle] = select_unpredictable(overtakes, items[right], front[left]);
        left += usize::from(!overtakes);
        right += usize::from(overtakes);
    }
    items[left + right - middle..right].copy_from_slice(&front[left..]);
}
