//! Choosing how to contract, by estimating the cycles that each method would take.
//!
//! The choice fixes the order of every sum, so it must not look at the number of threads.

use super::axes::{A, Axis, B, C, Group};
use crate::routines::{INNER_COLUMNS, PATCH_DEPTH, Routines, SHORT_VECTORS, TILE_ROWS};

/// The bytes of B that stay in a core's own cache while the rows of A go by.
const B_BLOCK_BYTES: usize = 256 << 10;

/// The bytes of sums that a stream keeps there.
const STREAM_SUMS_BYTES: usize = 128 << 10;

/// The rows in a panel of packed A: a whole number of any vector.
pub const A_PANEL: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Register tiles, with vectors along the columns.
    Tiles { pack_a: bool, pack_b: bool },
    /// Vectors along the columns, for a few rows.
    Stream { narrow: bool },
    /// Vectors along the depth, for a few columns.
    Inner { pack_b: bool, short: bool },
    /// Vectors along any one axis of the result, which stands as the columns. The rest are rows.
    Lanes,
}

/// A contraction's axes by role: rows move through A only, and columns through B only.
#[derive(Clone, Debug)]
pub struct Nest {
    /// Whether A is the second operand.
    pub swapped: bool,
    /// The bytes in an element of A, B and C.
    pub elements: [usize; 3],
    pub batch: Group,
    pub rows: Group,
    pub columns: Group,
    pub depth: Group,
}

/// A method, with the block lengths that suit it and its speed.
#[derive(Debug)]
pub struct Choice {
    pub method: Method,
    pub nest: Nest,
    pub row_limit: usize,
    pub column_limit: usize,
    pub column_multiple: usize,
    pub depth_limit: usize,
    pub depth_multiple: usize,
    pub rates: Rates,
}

/// Cycles for each of the things that a block of the result needs.
#[derive(Debug)]
pub struct Rates {
    pub multiply: f64,
    pub a_element: f64,
    pub b_element: f64,
    pub c_element: f64,
    pub call: f64,
}

impl Rates {
    pub fn cycles(&self, rows: usize, columns: usize, depth: usize) -> f64 {
        let (m, n, k) = (rows as f64, columns as f64, depth as f64);
        m * n * (k * self.multiply + self.c_element)
            + k * (m * self.a_element + n * self.b_element)
            + self.call
    }
}

impl Choice {
    /// The quickest way to contract. Operands narrower than the sum rule out [`Method::Lanes`].
    pub fn best(
        outputs: &[Axis],
        depth: &[Axis],
        elements: [usize; 3],
        routines: &Routines,
    ) -> Self {
        let nests = [false, true].map(|swapped| Nest::new(outputs, depth, elements, swapped));
        let methods = [Self::tiles, Self::stream, Self::inner, Self::lanes];
        let choices = methods
            .iter()
            .flat_map(|method| nests.iter().filter_map(|nest| method(nest, routines)));

        choices.min_by(|a, b| a.cycles().total_cmp(&b.cycles())).expect("tiles suit any nest")
    }

    pub fn cycles(&self) -> f64 {
        let Nest { batch, rows, columns, depth, .. } = &self.nest;
        batch.size() as f64 * self.rates.cycles(rows.size(), columns.size(), depth.size())
    }

    fn tiles(nest: &Nest, routines: &Routines) -> Option<Self> {
        let Nest { elements, .. } = *nest;
        let contiguous = |group: &Group, tensor| group.has_stride(tensor, elements[tensor]);
        let transposes_b = contiguous(&nest.depth, B) && !contiguous(&nest.columns, B);
        let nest = Nest {
            rows: nest.rows.ordered_by(if contiguous(&nest.rows, A) { A } else { C }),
            columns: nest.columns.ordered_by(if contiguous(&nest.columns, C) { C } else { B }),
            depth: nest.depth.ordered_by(if transposes_b { B } else { A }),
            ..nest.clone()
        };
        let (m, n, k) = (nest.rows.size(), nest.columns.size(), nest.depth.size());
        let (size, lanes, width) = (routines.size, routines.tile_lanes, routines.panel_width());

        // Packing pays when a block is used often, or when its lines would fight over cache sets.
        let b_is_matrix = nest.run(&nest.columns, B) >= n && nest.depth.is_even(B);
        let pack_b = elements[B] != size
            || !b_is_matrix
            || (m > 4 * TILE_ROWS && n.saturating_mul(k) > (16 << 10) / size);
        let a_step = nest.depth.step(A).unsigned_abs();
        let pack_a = elements[A] != size || (a_step > 256 && n > 4 * width && m > TILE_ROWS);

        // A narrow B leaves room for more depth, and so for fewer passes over C.
        let deep = if pack_a { 256 } else { (B_BLOCK_BYTES / 2 / size / n).clamp(256, 1024) };
        let depth_limit = k.min(deep);
        let column_limit = (B_BLOCK_BYTES / size / depth_limit).clamp(width, 1024);

        // A step of a tile takes as long as its multiplies, or else as one's latency.
        let step = |vectors: usize| (m.min(TILE_ROWS) * vectors).max(8) as f64 / 2.0;
        let edge = if n % width == 0 { 0.0 } else { step((n % width).div_ceil(lanes)) };
        let row_of_tiles = (n / width) as f64 * step(routines.tiles.len()) + edge;
        let packing = |lanes: &Group, tensor| pack_rate(&nest, lanes, tensor, routines);
        let c_run = nest.run(&nest.columns, C);
        let scattered = if c_run >= n { 0.0 } else { (width as f64 / c_run as f64).min(1.0) };
        let per_row = if n.is_multiple_of(lanes) { 4.0 } else { 16.0 };
        let rates = Rates {
            multiply: row_of_tiles / (m.min(TILE_ROWS) as f64 * n as f64),
            a_element: if pack_a {
                nest.wait_for(&nest.rows, A) + packing(&nest.rows, A)
            } else if a_step > 256 {
                0.1 + 2.0 * nest.wait_for(&nest.rows, A)
            } else {
                0.1
            },
            b_element: nest.wait_for(&nest.columns, B)
                + if pack_b { packing(&nest.columns, B) } else { 0.0 },
            c_element: k.div_ceil(depth_limit) as f64
                * (2.0 / lanes as f64 + 2.0 * scattered + per_row / n as f64),
            call: 120.0,
        };
        Some(Self {
            method: Method::Tiles { pack_a, pack_b },
            nest,
            row_limit: if pack_a { 48 } else { 96 },
            column_limit,
            column_multiple: width,
            depth_limit,
            depth_multiple: 8,
            rates,
        })
    }

    fn stream(nest: &Nest, routines: &Routines) -> Option<Self> {
        let nest = Nest {
            columns: nest.columns.ordered_by(B),
            depth: nest.depth.ordered_by(B),
            ..nest.clone()
        };
        let (m, n, k) = (nest.rows.size(), nest.columns.size(), nest.depth.size());
        let width = 2 * routines.lanes;
        let narrow = m <= 2 && n <= 4 * width && nest.elements[B] == routines.size;
        if m > 32 || (n < width && !narrow) || nest.run(&nest.columns, B) < n {
            return None;
        }
        let depth_limit = k.min(if m <= 4 { 1536 } else { 384 });
        let vectors =
            (n.div_ceil(routines.lanes) + usize::from(!n.is_multiple_of(width))) as f64 / n as f64;
        let c_element = if nest.run(&nest.columns, C) >= n { 3.0 * vectors } else { 2.0 };
        let rates = Rates {
            multiply: (0.68 * vectors).max(2.0 / n as f64),
            a_element: 0.3 + if nest.run(&nest.depth, A) >= k { 0.0 } else { 1.0 },
            b_element: if narrow { 0.0 } else { 0.4 * vectors + 6.0 / n as f64 },
            c_element: k.div_ceil(depth_limit) as f64 * c_element,
            call: 150.0,
        };
        Some(Self {
            method: Method::Stream { narrow },
            nest,
            row_limit: m,
            column_limit: (STREAM_SUMS_BYTES / routines.size / m).min(4096),
            column_multiple: width,
            depth_limit,
            depth_multiple: PATCH_DEPTH,
            rates,
        })
    }

    fn inner(nest: &Nest, routines: &Routines) -> Option<Self> {
        let nest =
            Nest { rows: nest.rows.ordered_by(A), depth: nest.depth.ordered_by(A), ..nest.clone() };
        let (m, n, k) = (nest.rows.size(), nest.columns.size(), nest.depth.size());
        let run = nest.run(&nest.depth, A);
        if run < 2 || n > 4 * INNER_COLUMNS {
            return None;
        }
        let pack_b =
            nest.elements[B] != routines.size || !nest.run(&nest.depth, B).is_multiple_of(run);
        let depth_limit = (16384 / n).min(4096);
        // Cycles for four rows and one column, over one run.
        let per_step = if n == 1 { 4.0 } else { 2.5 + 2.0 / n as f64 };
        let short = n == 1
            && run == k
            && k <= SHORT_VECTORS * routines.lanes
            && nest.elements[A] == routines.size;
        let per_run =
            run.div_ceil(routines.lanes) as f64 * per_step + if short { 0.0 } else { 8.0 };
        let rates = Rates {
            multiply: per_run / run as f64 * m.div_ceil(4) as f64 / m as f64,
            a_element: 0.0,
            b_element: if pack_b { 1.0 } else { 0.0 },
            c_element: k.div_ceil(depth_limit) as f64 * if short { 2.5 } else { 6.0 },
            call: 60.0,
        };
        Some(Self {
            method: Method::Inner { pack_b, short },
            nest,
            row_limit: 256,
            column_limit: n,
            column_multiple: n,
            depth_limit,
            depth_multiple: 8,
            rates,
        })
    }

    fn lanes(nest: &Nest, routines: &Routines) -> Option<Self> {
        let size = routines.size as isize;
        if nest.elements != [routines.size; 3] {
            return None;
        }
        let outputs = [&nest.batch, &nest.rows, &nest.columns]
            .into_iter()
            .flat_map(|group| group.0.iter().copied());
        let mut rows = outputs.collect::<Group>().ordered_by(C);
        let fits = |axis: &Axis| axis.strides[A] == size && [0, size].contains(&axis.strides[B]);
        let along = (0..rows.0.len()).filter(|&axis| fits(&rows.0[axis]));
        let along = along.max_by_key(|&axis| rows.0[axis].size);
        let columns: Group = along.map(|axis| rows.0.remove(axis)).into_iter().collect();

        let (m, n, k) = (rows.size(), columns.size(), nest.depth.size());
        let depth_limit = 128;
        let (pairs, rest) = (n / (2 * routines.lanes), n % (2 * routines.lanes));
        let vectors = (2 * pairs) as f64 + 1.25 * rest.div_ceil(routines.lanes) as f64;
        let vectors_per_element = vectors / n as f64 * m.div_ceil(4) as f64 * 4.0 / m as f64;
        let scattered = if n > 1 && columns.step(C) != size { 1.5 } else { 0.0 };
        let rates = Rates {
            multiply: vectors_per_element,
            a_element: 0.0,
            b_element: 0.0,
            c_element: k.div_ceil(depth_limit) as f64
                * (3.0 * vectors_per_element + scattered + 3.0 / n as f64),
            call: 40.0,
        };
        Some(Self {
            method: Method::Lanes,
            nest: Nest {
                batch: Group::default(),
                rows,
                columns,
                depth: nest.depth.ordered_by(A),
                ..*nest
            },
            row_limit: 256,
            column_limit: 512,
            column_multiple: 2 * routines.lanes,
            depth_limit,
            depth_multiple: 8,
            rates,
        })
    }
}

/// Cycles to pack one element of a tensor, into panels that run along `lanes`.
fn pack_rate(nest: &Nest, lanes: &Group, tensor: usize, routines: &Routines) -> f64 {
    let vector = routines.lanes as f64;
    let (run, depth_run) = (nest.run(lanes, tensor), nest.run(&nest.depth, tensor));
    let copied = if run >= lanes.size() || run.is_multiple_of(routines.lanes) {
        1.0
    } else {
        (1.0 - vector / run as f64).max(0.0)
    };
    let otherwise = if 2 * depth_run >= routines.lanes.max(4) {
        3.5 / vector.min(depth_run as f64)
    } else {
        1.2
    };
    let padding = lanes.size().div_ceil(routines.lanes) as f64 * vector / lanes.size() as f64;
    padding * (copied * 2.0 / vector + (1.0 - copied) * otherwise)
}

impl Nest {
    fn new(outputs: &[Axis], depth: &[Axis], mut elements: [usize; 3], swapped: bool) -> Self {
        let (first, second) = if swapped { (B, A) } else { (A, B) };
        let orient = |axis: &Axis| Axis {
            strides: [first, second, C].map(|tensor| axis.strides[tensor]),
            ..*axis
        };
        let group = |belongs: fn(bool, bool) -> bool| {
            let axes = outputs.iter().map(orient);
            let axes = axes.filter(|axis| belongs(axis.strides[A] != 0, axis.strides[B] != 0));
            axes.collect::<Group>().ordered_by(C)
        };
        elements.swap(A, first);
        Self {
            swapped,
            elements,
            batch: group(|in_a, in_b| in_a && in_b),
            rows: group(|_, in_b| !in_b),
            columns: group(|in_a, in_b| in_b && !in_a),
            depth: depth.iter().map(orient).collect(),
        }
    }

    /// Roughly the number of different elements in a tensor.
    pub fn stored(&self, tensor: usize) -> f64 {
        let axes = [&self.batch, &self.rows, &self.columns, &self.depth]
            .into_iter()
            .flat_map(|group| &group.0);
        axes.filter(|axis| axis.strides[tensor] != 0).map(|axis| axis.size as f64).product()
    }

    /// Cycles for each element of an operand, in a method that cannot multiply while it waits.
    fn wait_for(&self, free: &Group, tensor: usize) -> f64 {
        let element = self.elements[tensor] as f64;
        let bytes = element * free.size() as f64 * self.depth.size() as f64;
        let bytes_per_cycle = if bytes > 1e6 {
            8.0
        } else if bytes > 3e4 {
            32.0
        } else {
            f64::INFINITY
        };
        element / bytes_per_cycle
    }

    fn run(&self, group: &Group, tensor: usize) -> usize {
        group.run(tensor, self.elements[tensor])
    }
}
