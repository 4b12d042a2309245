//! The cases that only the emitter treats specially, on each of its tiers that runs here.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_codegen::ir::{Address, BinaryOp, Extent, Lane, Storage};
use tenlift_core::Tier;

use crate::harness::{Compiled, build, emitter_targets};

#[test]
fn division_by_a_constant_is_exact() {
    let mut random = SmallRng::seed_from_u64(2);
    let drawn: Vec<i64> = (0..40).map(|_| (random.random::<i64>() >> random.random_range(0..62)) | 1).collect();
    let divisors = [&[2, 3, 7, 10, 64, 641, 1 << 62, (1 << 62) + 1, i64::MAX, -2, i64::MIN], &drawn[..]].concat();
    for (target, divisor) in emitter_targets().flat_map(|target| divisors.iter().map(move |&divisor| (target, divisor)))
    {
        let ops = [BinaryOp::Div, BinaryOp::Rem, BinaryOp::DivUnsigned, BinaryOp::RemUnsigned];
        let function = build(&target, |b| {
            for (position, op) in (0..).zip(ops) {
                let result = b.binary_with(op, b.parameter(1), divisor);
                let lanes = b.splat(result);
                b.store(lanes, Address::at(b.parameter(0), 64 * position), Storage::Lane, Extent::All);
            }
        });
        let compiled = Compiled::new(vec![function]);
        let multiples =
            [0, 1, -1, i64::MAX / divisor, (u64::MAX / divisor as u64) as i64].map(|n| n.wrapping_mul(divisor));
        let near = multiples
            .into_iter()
            .chain([i64::MIN, random.random()])
            .flat_map(|x| [-1, 0, 1].map(|by| x.wrapping_add(by)));
        for x in near {
            let mut results = [[0i64; 8]; 4];
            // SAFETY: the function writes four vectors.
            unsafe { compiled.call([results.as_mut_ptr() as usize, x as usize, 0, 0]) };
            let (unsigned, by) = (x as u64, divisor as u64);
            let expected =
                [x.wrapping_div(divisor), x.wrapping_rem(divisor), (unsigned / by) as i64, (unsigned % by) as i64];
            assert_eq!(results.map(|lanes| lanes[0]), expected, "{x} by {divisor}");
        }
    }
}

/// Shuffles of `lanes` 32-bit lanes or half as many 64-bit ones, with the regularities that instructions have.
fn shuffles(lanes: u8) -> Vec<Vec<u8>> {
    let mut random = SmallRng::seed_from_u64(3);
    let mut patterns: Vec<Vec<u8>> = Vec::new();
    for four in (0..1 << 12).map(|all| [0, 3, 6, 9].map(|at| (all >> at & 7) as u8)) {
        // Each block of 128 bits is shuffled alike, or whole quarters of the registers are.
        let source = |lane: u8| four[usize::from(lane % 4)];
        let alike: Vec<u8> =
            (0..lanes).map(|lane| source(lane) / 4 * lanes + source(lane) % 4 + lane / 4 * 4).collect();
        if lanes == 8 && random.random_ratio(1, 8) {
            patterns.push([0, 1, 4, 5, 2, 3, 6, 7].map(|lane| alike[lane]).into());
        }
        let quarter = lanes / 4;
        patterns.push((0..lanes).map(|lane| four[usize::from(lane / quarter)] * quarter + lane % quarter).collect());
        patterns.push(alike);
    }
    let (all, block) = (lanes - 1, lanes - 4);
    for (free, kept) in [(lanes + all, 0), (all, 0), (3, block), (lanes, all), (0, 0), (lanes + 3, block)] {
        patterns.extend((0..200).map(|_| (0..lanes).map(|lane| random.random::<u8>() & free | lane & kept).collect()));
    }
    patterns.extend((0..200).map(|_| (0..lanes / 2).map(|_| random.random_range(0..lanes)).collect()));
    patterns
}

#[test]
fn every_kind_of_shuffle_moves_the_right_lanes() {
    for target in emitter_targets() {
        let (bytes, lanes) = (target.vector_bytes as i32, target.vector_bytes / 4);
        let patterns = shuffles(lanes as u8);
        let function = build(&target, |b| {
            for (position, pattern) in (0..).zip(&patterns) {
                let ty = b.vector_type(if pattern.len() == lanes { Lane::I32 } else { Lane::I64 });
                let [x, y] = [0, bytes]
                    .map(|at| b.load_readonly(ty, Address::at(b.parameter(0), at), Storage::Lane, Extent::All));
                let shuffled = b.shuffle(x, y, pattern);
                b.store(shuffled, Address::at(b.parameter(1), bytes * position), Storage::Lane, Extent::All);
            }
        });
        let (input, mut output) = ((0..2 * lanes as u32).collect::<Vec<_>>(), vec![0u32; lanes * patterns.len()]);
        // SAFETY: the function reads two vectors, and writes one for each pattern.
        unsafe { Compiled::new(vec![function]).call([input.as_ptr() as usize, output.as_mut_ptr() as usize, 0, 0]) };
        for (pattern, found) in patterns.iter().zip(output.chunks(lanes)) {
            let words = |&source: &u8| input.chunks(lanes / pattern.len()).nth(source.into()).unwrap();
            let expected: Vec<u32> = pattern.iter().flat_map(words).copied().collect();
            assert_eq!(found, expected, "{pattern:?} on {}", target.tier);
        }
    }
}

/// On Arm, each size of access has its own ranges of offsets that fit in an instruction.
#[test]
fn an_offset_of_any_size_reaches_its_element() {
    let near = [0, 1, 16, 255, 256, 257, 4095, 4096, 4100, 16380, 16384, 65520, 65536, 65537, 0xff_fff0, 0x123_4560];
    let memory: Vec<u8> = (0..160u8).map(|at| at.wrapping_mul(37)).collect();
    for target in emitter_targets() {
        for offset in near.into_iter().flat_map(|offset: i32| [offset, -offset]) {
            let function = build(&target, |b| {
                let (vector, from) = (b.vector_type(Lane::I32), Address::at(b.parameter(0), offset));
                let kinds =
                    [(vector, Storage::Lane), (vector.element(), Storage::Lane), (vector.element(), Storage::U8)];
                for ((ty, storage), at) in kinds.into_iter().zip([0, 64, 68]) {
                    let value = b.load(ty, from, storage, Extent::All);
                    b.store(value, Address::at(b.parameter(1), offset + at), storage, Extent::All);
                }
            });
            let mut copy = [0u8; 69];
            let [from, to] =
                [memory.as_ptr() as usize, copy.as_mut_ptr() as usize].map(|at| at.wrapping_sub(offset as usize));
            // SAFETY: with the offset, each access is at the start of `memory` or within `copy`.
            unsafe { Compiled::new(vec![function]).call([from, to, 0, 0]) };
            let vector = ..target.vector_bytes;
            assert_eq!(
                (&copy[vector], &copy[64..68], copy[68]),
                (&memory[vector], &memory[..4], memory[0]),
                "{offset}"
            );
        }
    }
}

/// On Arm, a conditional jump and the load of a constant reach only 1 MiB.
#[test]
fn a_very_long_loop_reaches_its_start_and_its_constants() {
    const STEPS: i32 = 100_000;
    for target in emitter_targets().filter(|target| target.tier == Tier::Neon) {
        let function = build(&target, |b| {
            let (zero, ty, place) = (b.index(0), b.vector_type(Lane::I32), Address::at(b.parameter(0), 0));
            b.begin_loop(zero, b.parameter(1), 1, &[]);
            for step in 0..STEPS {
                let before = b.load(ty, place, Storage::Lane, Extent::All);
                let after = b.binary_with(BinaryOp::Add, before, (step % 50 + 1).into());
                b.store(after, place, Storage::Lane, Extent::All);
            }
            b.end_loop(&[]);
        });
        let mut sums = [1i32, 2, 3, 4];
        // SAFETY: the function changes one vector.
        unsafe { Compiled::new(vec![function]).call([sums.as_mut_ptr() as usize, 2, 0, 0]) };
        assert_eq!(sums, [1, 2, 3, 4].map(|first| first + 51 * STEPS));
    }
}
