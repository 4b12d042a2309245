//! The thresholds of fusion and scheduling, each with its reason. None of them changes what a program computes, beyond
//! its rounding. Costs are in instructions unless they say otherwise.

use std::ops::RangeInclusive;

use tenlift_core::{DType, Int, Target};

/// What a size with no hint is taken to be: long enough to vectorise, short enough to stay in cache.
pub const TYPICAL_SIZE: i64 = 64;
/// It is doubled until each axis that follows from it is this long, if this many doublings can do that.
pub const LEAST_GUESSED_AXIS: i64 = 16;
/// See [`LEAST_GUESSED_AXIS`].
pub const MOST_DOUBLINGS: u32 = 14;

/// Operations in one node, past which nothing more is inlined: back ends slow down on very long blocks.
pub const MAX_INLINED_SIZE: usize = 512;
/// The same for a node with loops that run in order, such as a running sum. By itself the value gets whole vectors.
pub const MAX_SERIAL_SIZE: usize = 16;
/// Atoms in the indices of one load. Chains of reshapes and transposes can double them at each step.
pub const MAX_INDEX_ATOMS: usize = 96;
/// Nodes in one kernel. Smaller kernels repeat more often, and compile side by side.
pub const MAX_KERNEL_NODES: usize = 48;
/// Elements of a constant that is much larger than what it is made from. A larger one is cheaper to recompute.
pub const MAX_GENERATED_CONSTANT: i64 = 1 << 18;
/// How many times larger than what it is made from any constant may be, as floats are than bytes.
pub const MAX_CONSTANT_GROWTH: i64 = 4;
/// Elements from which weights stay in the codes that they are decoded from. Fewer fit the first-level cache decoded.
pub const MIN_CODED_ELEMENTS: i64 = 1 << 13;
/// Operations that decode a weight, past which it is quicker to fetch it decoded.
pub const MAX_DECODING_OPERATIONS: usize = 32;
/// Terms of a sum of bytes that is written out, four to an instruction, for each register of a tile.
pub const MAX_WRITTEN_OUT_TERMS: i64 = 128;
/// Elements of a constant that is read to see whether it can index such a table, as a group for each term can.
pub const MAX_SURVEYED_INDICES: usize = 1 << 16;
/// Entries of a table that codes may stand for: one for each value of a byte.
pub const MAX_TABLE_ENTRIES: i64 = 256;
/// The share of a value's elements (one over this) that may be computed twice, which costs less than storing them all.
pub const RECOMPUTED_SHARE: i64 = 8;
/// Operations that are repeated at every use of a value where storing it would take far more memory than its operands.
pub const MAX_REPEATED_OPERATIONS: usize = 8;
/// If more than this share (one over this) of a value is gathered, it is first computed whole, in vectors.
pub const MAX_GATHERED_SHARE: i64 = 8;
/// Uses of a concatenation in another that are written out: the middle and both ends of padding.
pub const MAX_JOINED_USES: usize = 3;
/// The length from which an axis makes a value far larger than an operand that lacks it.
pub const MIN_LONG_AXIS: i64 = 256;
/// Terms of a product that cost about as much to sum again as its result costs to store and fetch from memory.
pub const MAX_RECOMPUTED_TERMS: i64 = 256;
/// How often such a product may be computed: once forwards, and in a gradient once for rows and once for columns.
pub const MAX_RECOMPUTATIONS: usize = 3;
/// Elements of such a result, over the whole batch, that the last cache holds. Storing those is cheaper.
pub const MAX_STORED_WIDE_ELEMENTS: i64 = 8 << 20;
/// The length of both axes from which one such matrix fills the last cache.
pub const MIN_WIDE_AXIS: i64 = 2048;
/// The same for each of its terms, which makes the result many times larger than the operands.
pub const MIN_WIDE_AXIS_PER_TERM: i64 = 16;
/// How many times larger than the operands that each block of rows reads again the results kept local must be.
pub const MIN_MERGED_SAVING: i64 = 4;
/// Iterations that are not worth a second thread, whatever they do.
pub const SMALL_ITERATIONS: i64 = 4096;
/// Reads of each element that pay for a contiguous copy of a strided operand.
pub const MIN_COPY_REUSE: i64 = 8;
/// How many times larger than its source a copy of an operand may be. One of overlapping windows would be far larger.
pub const MAX_COPY_GROWTH: i64 = 2;
/// Neighbouring elements of a view that are enough to read it in vectors: a register of `f32`.
pub const MIN_CONTIGUOUS_RUN: i64 = 8;
/// The length below which a run of elements that ends in a part of a register wastes much of its time.
pub const MAX_SHORT_RUN: i64 = 64;
/// Rows of such runs that pay for a further pass over one row.
pub const MIN_SHORT_RUNS: i64 = 64;
/// Reads of each element of a view with shorter runs, beside which storing it first costs little.
pub const MIN_GATHERED_REUSE: i64 = 32;
/// Rows that keep threads busy enough when the rows are all the parallelism that a reduction has.
pub const MIN_PARALLEL_ROWS: i64 = 4;
/// The share of the work (one over this) that such a reduction must be, for the rest to give up parallelism of its own.
pub const MIN_SERIAL_SHARE: i64 = 8;
/// Iterations of shared loops that make up for the inner parallelism that merging gives away.
pub const MIN_PARALLEL_BATCH: i64 = 8;
/// Elements in a block of a reduction that is spread over threads: some microseconds of work.
pub const SPREAD_ELEMENTS: i64 = 1 << 15;
/// Elements below which a reduction down columns is in cache whichever way it runs.
pub const MIN_SPREAD_COLUMN_ELEMENTS: i64 = 4 * SPREAD_ELEMENTS;
/// Rows in a block of a reduction down columns. Each thread then reads whole rows, and few partial results remain.
pub const SPREAD_COLUMN_ROWS: i64 = 128;
/// Rows of such a block that are read side by side: no more streams than prefetchers follow, or a cache has ways.
pub const SWEPT_ROWS: i64 = 4;
/// Rows that are swept so: enough for a few sweeps, and not so many that sweeps are slower than long columns.
pub const SWEPT_DEPTHS: RangeInclusive<i64> = 4 * SWEPT_ROWS..=1024;
/// Columns whose totals are kept meanwhile: a page of `f32`.
pub const SWEPT_COLUMNS: i64 = 1024;
/// Columns below which rows lie close enough together to be read a few columns at a time.
pub const MIN_SWEPT_COLUMNS: i64 = 256;

/// Columns and rows below which a register tile has too little reuse to pay for packing.
pub const MIN_COLUMNS: i64 = 4;
/// See [`MIN_COLUMNS`].
pub const MIN_ROWS: i64 = 3;
/// Terms in a block of a contraction that has far more terms than results: enough to pay for storing a tile.
pub const MIN_TERM_BLOCK: i64 = 256;
/// Such blocks below which the contraction is left whole.
pub const MIN_TERM_BLOCKS: i64 = 8;
/// The same where an operand is windows whose terms lie far apart, as in the gradient of a convolution's weight.
pub const MIN_WINDOW_TERM_BLOCKS: i64 = 2;
/// How much more work a symbolic number of columns counts for. The last tile is as wide as the others, and may hold one.
pub const SYMBOLIC_COLUMNS_WASTE: f64 = 1.5;
/// Cycles to copy an element into a panel.
pub const PACK_CYCLES: f64 = 0.2;
/// The further cycles for an element that is transposed on the way.
pub const TRANSPOSE_CYCLES: f64 = 0.4;
/// The share of that which counts for a result that can be laid out to suit. It only breaks ties.
pub const FREE_LAYOUT_SHARE: f64 = 0.05;
/// Registers' worth of small matrices that may do better as plain loops than tiled.
pub const MIN_BATCH_REGISTERS: f64 = 4.0;
/// Columns up to which that holds for matrices that are also reduced whole. With more, the tile gains more than it loses.
pub const MAX_REDUCED_COLUMNS: i64 = 7;
/// Rows of a register tile, each of which may need a general register for its address.
pub const MAX_TILE_ROWS: i64 = 8;
/// Accumulators that hide the latency of a multiply-add: four cycles on two ports.
pub const BUSY_ACCUMULATORS: i64 = 8;
/// Tiles down a block of rows. Each panel is fetched once for all of them.
pub const BLOCK_TILES: i64 = 8;
/// The same where there are too few blocks for many threads.
pub const MIN_BLOCK_TILES: i64 = 3;
/// The same where whole rows are kept between contractions, and have to stay in cache.
pub const ROW_BLOCK_TILES: i64 = 4;
/// Rows that fill enough tiles to be scheduled apart from those of the next image.
pub const MIN_UNINTERRUPTED_ROWS: i64 = 32;
/// Columns in a block: the block's results fit the first-level cache, and its rows span several lines.
pub const BLOCK_COLUMNS: i64 = 64;
/// Bytes of terms with which a product is bound by storing its results. Its blocks are then flat, to store long runs.
pub const MAX_SHALLOW_BYTES: i64 = 128;
/// Columns below which a last panel that is narrower than the rest gets a tile of its own.
pub const MAX_UNPADDED_COLUMNS: i64 = 256;
/// The share of the columns (one over this) that padding may add before the last panel gets such a tile too.
pub const MAX_PADDING_SHARE: i64 = 20;
/// Rows that use a panel packed at run time, which makes packing a hundredth of the work.
pub const ROWS_PER_PACK: i64 = 1024;
/// The same where that would leave too few pieces of work.
pub const MIN_ROWS_PER_PACK: i64 = 192;
/// Pieces of work that a contraction is cut into where it can be, so that threads finish together.
pub const MIN_PIECES: i64 = 16;
/// The same where nothing is packed during the call, so that a piece costs next to nothing: a few for each of 16 threads.
pub const MIN_FREE_PIECES: i64 = 48;
/// The same where each further piece packs the vector operand again.
pub const MIN_REPACKED_PIECES: i64 = 8;
/// Bytes that a vector operand may span and be read where it lies: half of any first-level cache.
pub const MAX_UNPACKED_BYTES: i64 = 16 << 10;
/// The cost of a consumer that runs on a tile still in registers. It is written out once for each register.
pub const MAX_REGISTER_EPILOGUE: i64 = 12;
/// Elements of an operand below which it is soon in cache, and fetching it ahead only costs instructions.
pub const MIN_PREFETCHED_ELEMENTS: i64 = 1 << 15;
/// How far ahead the rows of an operand are fetched while it is packed: enough to cover the latency of memory.
pub const PREFETCHED_ROWS: i64 = 16;
/// Columns that pay for copying a large broadcast operand so that its terms are contiguous.
pub const MIN_COPY_COLUMNS: i64 = 128;
/// A stride of several cache lines, of which such an operand then wastes most.
pub const MIN_FAR_BYTES: i64 = 256;
/// Terms of a contraction for each trip of its innermost loop.
pub const TERM_UNROLL: i64 = 4;

/// Uses of each `bf16` of an operand that pay for a pass to pair it with its neighbour and one to guard the product.
pub const MIN_HALVES_REUSE: i64 = 128;

/// Channels in and out below which the transforms of Winograd's method cost more than the products that it saves.
pub const MIN_WINOGRAD_CHANNELS: i64 = 32;
/// Tiles that share its transformed weights. With fewer, fetching those, which are larger, takes the time saved.
pub const MIN_WINOGRAD_TILES: i64 = 32;
/// The share of a convolution's products that the method may keep, and still pay for its transforms.
pub const MAX_WINOGRAD_SHARE: f64 = 0.6;
/// How much larger the inputs of one window in a tile may be than those of another. The rounding errors of the larger
/// reach every result of the tile, so this costs the smaller up to five bits. Ordinary activations stay well within it.
pub const MAX_WINOGRAD_CONTRAST: f32 = 32.0;
/// How much more one channel, or one place in the window, may weigh in a filter than another, which could hide so much
/// more contrast. The layers of trained ResNets stay within it, but for those with filters that have all but died.
pub const MAX_WINOGRAD_WEIGHT_SPREAD: f32 = 256.0;

/// The most terms that one accumulator adds up before they are set aside. Small equal terms after a large one, as in a
/// softmax, all round the same way, each by up to half a unit in the last place.
pub const SUM_BLOCK: i64 = 64;
/// The same for a register tile, which has many accumulators to set aside. Doing it so often costs about 1%, and
/// doing it after each `SUM_BLOCK` up to 4% more.
pub const TILE_SUM_BLOCK: i64 = 256;
/// Elements in such a block below which blocks are gathered into larger ones, as a tensor can hold so many.
pub const MIN_SUM_BLOCK_ELEMENTS: i64 = 2048;
/// Iterations of a loop that is written out whole, and the cost that it may come to.
pub const MAX_UNROLL: i64 = 8;
/// See [`MAX_UNROLL`].
pub const MAX_UNROLLED_COST: i64 = 96;
/// Cuts of loops at the edges of padding or concatenation in one kernel. Each copies a nest.
pub const MAX_SLICES: usize = 64;
/// Iterations of a nest that is worth cutting so: a few registers' worth.
pub const MIN_SLICED_ITERATIONS: i64 = 64;
/// Rows that go through one pass together, which hides the latency of the reduction that ends it.
pub const OVERLAPPED_ROWS: i64 = 4;
/// The cost of a row beside which that latency is small, and the first-level cache better spent on the one row.
pub const MAX_OVERLAPPED_ROW_COST: i64 = 600;
/// The rows whose totals are collected before arithmetic on them runs in vectors: enough for several registers.
pub const PARTED_ROWS: i64 = 32;
/// The cost of a row's code up to which several rows in lockstep still fit the registers.
pub const MAX_INTERLEAVED_ROW_COST: i64 = 16;
/// The cost of the code of a window and its consumer, up to which it is written out for several positions.
pub const MAX_SLIDING_COST: i64 = 48;
/// The longest side of such a window, which is written out too.
pub const MAX_SLIDING_WINDOW: i64 = 32;
/// Terms of a sum from which the processor can no longer start the next sum while it waits on this one.
pub const MIN_AWAITED_TERMS: i64 = 16;
/// The side of a block of a transposition: each line that it touches is used whole while it is in cache.
pub const TRANSPOSE_BLOCK: i64 = 64;

/// The cost of one iteration of a parallel loop, beside which finding its indices is nothing.
pub const PIECE_COST: i64 = 4000;
/// Pieces that an inner loop must give to be split for threads, as a short last piece is then a small part.
pub const MIN_SPLIT_PIECES: i64 = 3;

/// The cost of a math function.
pub const MATH_COST: i64 = 16;
/// The cost of a division or a square root.
pub const DIVISION_COST: i64 = 6;
/// The cost of entering a vector loop, and more for combining the lanes of a reduction after it.
pub const LOOP_COST: f64 = 4.0;
/// See [`LOOP_COST`].
pub const HORIZONTAL_COST: f64 = 12.0;
/// The longest stride that loads and shuffles handle better than a gather.
pub const MAX_SHUFFLED_STRIDE: i64 = 4;
/// The further cost of a register of such an access, for each element of its stride.
pub const SHUFFLE_COST: f64 = 2.0;
/// The further cost of a register that is transposed with its neighbours.
pub const TRANSPOSE_COST: f64 = 4.0;
/// The further cost of each lane of a gather.
pub const GATHERED_LANE_COST: f64 = 3.0;
/// The further registers' worth of work that a masked tail takes.
pub const MASKED_TAIL_REGISTERS: f64 = 0.5;
/// Loops are in the order of memory, so an outer one is vectorised only at under this share of an inner one's cost.
pub const OUTER_AXIS_MARGIN: f64 = 0.8;

/// How many of the blocks that the arena freed last count as still in cache.
pub const WARM_FREES: usize = 4;
/// A warm gap is not split for a block under this share of it (one over this), which would push a large block out.
pub const LEAST_WARM_FILL: u128 = 4;

/// How many of so many `rows` share their bounds under a mask. More would leave more of the edge to be summed row by
/// row, and fewer would pack the operands more often.
pub fn band_rows(rows: i64) -> i64 {
    match rows {
        ..=256 => 24,
        257..=768 => 48,
        _ => 96,
    }
}

/// Rows that are better kept as one block than cut into a block of `size` and a thin one.
pub fn or_a_little_over(size: i64) -> i64 {
    size + size / 2
}

/// The registers that a vector loop whose body has this cost works on at once. More hide the latency of long chains
/// of arithmetic, until the values no longer fit the register file and the code grows slow to compile.
pub fn vector_registers(cost: i64) -> i64 {
    match cost {
        ..=200 => 4,
        201..=400 => 2,
        _ => 1,
    }
}

/// The least cost that is handed to another thread: a few times that of waking it. An instruction on a whole cache line
/// takes longer, as it waits for memory more often.
pub fn task_cost(target: &Target) -> i64 {
    if target.vector_bytes < 64 { 24_000 } else { 12_000 }
}

/// Bytes that stay in the second-level cache while other data streams through it.
pub fn resident_bytes(target: &Target) -> i64 {
    target.caches.l2 as i64 / 2
}

/// The columns of a register tile, and so of a packed panel.
pub fn panel_width(target: &Target, dtype: DType, rows: &Int, columns: &Int) -> i64 {
    let lanes = target.lanes(dtype) as i64;
    // Of 16 registers, 2 across and 6 down leave the most totals with room for their operands; of 32, 4 across do.
    let usual = target.vector_registers() as i64 / 8;
    let needed = columns.as_constant().map_or(i64::MAX, |columns| (columns + lanes - 1) / lanes).max(1);
    let registers = match rows.as_constant() {
        Some(rows @ 1..MIN_ROWS) => BUSY_ACCUMULATORS / rows,
        _ if needed == usual + 1 => needed,
        _ => usual,
    };
    registers.min(needed) * lanes
}

/// The columns of a panel of codes: enough sums for one row to hide the latency of a multiply-add behind the decoding.
pub fn coded_panel_width(target: &Target, dtype: DType) -> i64 {
    4 * target.lanes(dtype) as i64
}

/// The rows and columns of a tile whose terms each scale a short sum. Those sums take half the registers, and the
/// totals, which are touched once a term, may wait in memory.
pub fn blocks_tile(target: &Target, dtype: DType) -> (i64, i64) {
    (4, (target.vector_registers() / 8 * target.lanes(dtype)) as i64)
}

/// The rows of a register tile that is `registers` wide: as many as fit, or fewer if that leaves no thin remainder.
pub fn tile_rows(target: &Target, dtype: DType, registers: i64, rows: &Int) -> i64 {
    // One register holds the broadcast value, and without FMA another holds the product.
    let free = target.vector_registers() as i64 - registers - if target.fma && dtype.is_float() { 1 } else { 2 };
    let most = (free.min(target.most_sums() as i64) / registers).clamp(1, MAX_TILE_ROWS);
    let Some(rows) = rows.as_constant() else { return most };
    let busy = (BUSY_ACCUMULATORS + registers - 1) / registers;
    // A tile takes at least the time of `busy` rows, and a little more than its rows to start and finish.
    let time = |height: i64| if height == 0 { 0 } else { 4 * height.max(busy) + 1 };
    (1..=most)
        .rev()
        .min_by_key(|height| (rows / height).saturating_mul(time(*height)) + time(rows % height))
        .unwrap_or(most)
}
