//! The instructions that the usual schedules come to, mostly with AVX2. These pin what speed rests on, never a time.

use tenlift_codegen::{Listings, compile};
use tenlift_core::DType::*;
use tenlift_core::{Architecture, Int, Target, Tier};
use tenlift_loops::LoopKind::{Interleaved, Serial, Vector};
use tenlift_loops::{BinaryOp, ReduceOp};

use crate::differential::{Case, case};
use crate::nests::matmul;

struct Assembly(Vec<String>);

impl Assembly {
    fn of(case: &Case) -> Assembly {
        Assembly::on(case, &Target::generic(Architecture::X86_64, Tier::Avx2))
    }

    fn on(case: &Case, target: &Target) -> Assembly {
        let compiled = compile(&case.kernel, target, Listings { clif: false, asm: true }).unwrap();
        assert!(compiled.loops.iter().all(|&(_, tier)| tier == target.tier));
        Assembly(compiled.asm.lines().map(|line| line.trim().to_string()).collect())
    }

    /// The first loop that is one run of instructions.
    fn inner_loop(&self) -> Assembly {
        let lines = &self.0;
        let ending_at = |end: usize| {
            let start = lines[..end].iter().rposition(|line| line.ends_with(':'))?;
            let target = lines[end].strip_prefix(['j', 'b'])?.split_once(' ')?.1;
            (lines[start].strip_suffix(':') == Some(target)).then(|| Assembly(lines[start + 1..=end].to_vec()))
        };
        (0..lines.len()).find_map(ending_at).expect("there is a loop")
    }

    /// Asserts how many lines hold each text.
    #[track_caller]
    fn has(&self, counts: &[(&str, usize)]) {
        for &(text, count) in counts {
            assert_eq!(self.0.iter().filter(|line| line.contains(text)).count(), count, "{text} in {:#?}", self.0);
        }
    }

    /// Asserts that nothing is spilled, and that at most `count` instructions are not vector ones.
    #[track_caller]
    fn has_overhead(&self, count: usize) {
        self.has(&[("rsp", 0)]);
        assert!(self.0.iter().filter(|line| !line.starts_with('v')).count() <= count, "{:#?}", self.0);
    }
}

#[test]
fn a_register_tile_loads_each_operand_once() {
    for (dtype, lanes) in [(F32, 16), (F64, 8)] {
        for sizes in [["M", "N", "K"].map(Int::symbol), [48, 64, 32].map(Int::from)] {
            let tile = Assembly::of(&matmul(dtype, lanes, sizes)).inner_loop();
            tile.has(&[("vfmadd", 48), ("vbroadcast", 24), ("vmov", 8)]);
            tile.has_overhead(5);
        }
    }
}

#[test]
fn a_sum_crosses_its_lanes_once() {
    let sum = Assembly::of(&case(|nest| {
        let (x, out) = (nest.read(F32, &[9.into(), 256.into()]), nest.written(F32, &[]));
        let sum = nest.variable_holding("sum", nest.constant(0f32));
        nest.over(Serial, 9, |i| {
            nest.over(Vector(32), 256, |j| sum.accumulate(ReduceOp::Add, [0; 0], x.at([i, j]) * x.at([i, j])));
        });
        out.set(sum.get());
    }));
    sum.inner_loop().has(&[("vfmadd", 4)]);
    sum.inner_loop().has_overhead(3);
    let last_jump = sum.0.iter().rposition(|line| line.starts_with('j')).unwrap();
    Assembly(sum.0[..last_jump].to_vec()).has(&[("vaddps", 0), ("vaddss", 0)]);
}

#[test]
fn byte_products_take_the_best_instructions_that_there_are() {
    let sum = |feature: &str| {
        let target = Target::ALL.iter().find(|target| target.features.contains(&feature)).unwrap();
        let case = case(|nest| {
            let [x, y] = [(); 2].map(|()| nest.read(I32, &[Int::symbol("N")]));
            let (out, sum) = (nest.written(I32, &[]), nest.variable_holding("sum", nest.constant(0i32)));
            nest.over(Vector(4 * target.lanes(I32) as u32), Int::symbol("N"), |i| {
                sum.accumulate(ReduceOp::Add, [0; 0], x.at([i]).binary(BinaryOp::DotSmallQuads, y.at([i])));
            });
            out.set(sum.get());
        });
        Assembly::on(&case, target).inner_loop()
    };
    for feature in ["avx2", "avx512bw"] {
        sum(feature).has(&[("vpmaddubsw", 4), ("vpmaddwd", 4), ("vpaddd", 4), ("vmov", 4)]);
    }
    sum("avx512vnni").has(&[("vpdpbusd", 4), ("vpaddd", 0), ("vmov", 4)]);
    sum("dotprod").has(&[("sdot", 8), ("usdot", 0), ("add v", 0)]);
    sum("i8mm").has(&[("usdot", 4), ("add v", 0)]);
}

#[test]
fn what_a_row_has_in_common_leaves_its_loop() {
    let scaled = Assembly::of(&case(|nest| {
        let [m, n] = ["M", "N"].map(Int::symbol);
        let shape = [m.clone(), n.clone()];
        let (x, scale, out) = (nest.read(F32, &shape), nest.read(F32, &shape[..1]), nest.written(F32, &shape));
        nest.over(Serial, &m, |i| {
            nest.over(Vector(32), &n, |j| out.store([i, j], x.at([i, j]) * scale.at([i / 3]).sqrt()));
        });
    }));
    scaled.inner_loop().has(&[("vmulps", 4), ("sqrt", 0), ("broadcast", 0)]);
    scaled.inner_loop().has_overhead(3);
    scaled.has(&[("div", 0)]);
}

#[test]
fn strided_data_moves_in_whole_registers() {
    let transposed = Assembly::of(&case(|nest| {
        let shape = [67, 67].map(Int::from);
        let (x, out) = (nest.read(F32, &shape), nest.written(F32, &shape));
        nest.over(Interleaved(8), 67, |i| nest.over(Vector(8), 67, |j| out.store([i, j], x.at([j, i]))));
    }));
    transposed.has(&[("vunpck", 8), ("vmovss", 0), ("vmaskmov", 0), ("vgather", 0)]);
    let channel = Assembly::of(&case(|nest| {
        let (x, out) = (nest.read(F32, &[64.into(), 3.into()]), nest.written(F32, &[64.into()]));
        nest.over(Vector(8), 64, |i| out.store([i], x.at([i, &Int::ONE])));
    }));
    channel.inner_loop().has(&[("vblendps", 2), ("vperm", 1), ("vgather", 0)]);
    let pixels = Assembly::of(&case(|nest| {
        let (x, out) = (nest.read(U8, &[64.into(), 3.into()]), nest.written(F32, &[64.into()]));
        nest.over(Vector(8), 64, |i| out.store([i], x.at([i, &Int::ONE]).cast(F32)));
    }));
    pixels.inner_loop().has(&[("vinsertf128", 1), ("vpermilps", 1), ("vpermps", 0), ("vpmovzx", 0)]);
}
