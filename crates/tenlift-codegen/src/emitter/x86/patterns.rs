//! The regularities that x86's shuffles have. A pattern gives the source of each 32-bit lane among those of the first
//! vector and then the second.

/// The pattern for a shuffle of which a vector has `sources.len()` lanes.
pub fn in_words<const N: usize>(sources: &[u8]) -> [u8; N] {
    let parts = N / sources.len();
    std::array::from_fn(|lane| sources[lane / parts] * parts as u8 + (lane % parts) as u8)
}

/// Whether each block of 128 bits takes from its own block, in the same way.
pub fn blocks_alike(pattern: &[u8]) -> bool {
    let source = |lane: usize| usize::from(pattern[lane]);
    (0..pattern.len())
        .all(|lane| source(lane % 4) % pattern.len() < 4 && source(lane) == source(lane % 4) + lane / 4 * 4)
}

/// The pattern over `N` wider lanes, if it moves only those.
pub fn groups<const N: usize>(pattern: &[u8]) -> Option<[u8; N]> {
    let size = pattern.len() / N;
    let wide: [u8; N] = std::array::from_fn(|group| pattern[group * size] / size as u8);
    let follows = |lane: usize| usize::from(pattern[lane]) == usize::from(wide[lane / size]) * size + lane % size;
    (0..pattern.len()).all(follows).then_some(wide)
}

/// An immediate made of fields `bits` wide, the first lowest.
pub fn fields<const N: usize>(values: [u8; N], bits: usize) -> i32 {
    values.iter().rev().fold(0, |sum, &value| sum << bits | i32::from(value))
}
