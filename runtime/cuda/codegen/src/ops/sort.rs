//! Sorts by any comparator, as a bitonic network: a tile at a time in shared memory, and in global
//! memory only for the exchanges between tiles.
//!
//! What is sorted is the operands that the comparator reads, and each element's first position,
//! which breaks ties. Every exchange puts the lesser first, so a length need not be a power of two.
//! A network gives a permutation even if the comparator is no order.

use ferrule_ir::op::Direction;
use ferrule_ir::{ElementType, OpKind};

use super::Lines;
use crate::c::{Array, Callable, Code, SHARED_BYTES, THREADS, Value, WARP, emit, open};
use crate::compile::Compiler;
use crate::memory::Tensor;

const LONGEST_TILE: usize = 4096;

/// The steps of the network that one pass over global memory takes, in registers.
const STEPS_IN_REGISTERS: u32 = 3;

/// Gives the keys and the position of an element of a line.
pub type Load<'a> = &'a dyn Fn(&mut Code, &str, &str) -> Vec<Value>;

/// Takes the keys and the position of an element of a sorted line.
pub type Store<'a> = &'a dyn Fn(&mut Code, &str, &str, &[Value]);

/// Whether the first keys go before the second.
type Precedes<'a> = &'a dyn Fn(&mut Code, &[Value], &[Value]) -> Value;

struct Sorting<'a> {
    lines: usize,
    /// The types of the keys, and last that of the position.
    columns: Vec<ElementType>,
    precedes: Precedes<'a>,
}

impl<'a> Sorting<'a> {
    fn new(lines: Lines, mut columns: Vec<ElementType>, precedes: Precedes<'a>) -> Self {
        let is_short = u32::try_from(lines.length).is_ok();
        columns.push(if is_short { ElementType::U32 } else { ElementType::U64 });
        Self { lines: lines.count(), columns, precedes }
    }

    fn position(&self, element: &str) -> Value {
        Value::new(self.columns[self.columns.len() - 1], element)
    }

    fn longest_tile(&self) -> usize {
        let bytes: usize = self.columns.iter().map(|column| column.size()).sum();
        // Each column may be padded.
        let room = SHARED_BYTES.saturating_sub(16 * (self.columns.len() - 1)) / bytes;
        1 << room.clamp(2, LONGEST_TILE).ilog2()
    }

    /// Swaps two elements if they are out of order. The comparator is asked once: whether the one
    /// that came later must go first.
    fn exchange(&self, code: &mut Code, arrays: &[Array], low: &str, high: &str) {
        let at = |index: &str| arrays.iter().map(|array| array.at(index)).collect::<Vec<_>>();
        let (x, y) = (code.variables(&at(low)), code.variables(&at(high)));
        let keys = x.len() - 1;
        let in_turn = code.define("bool", format_args!("{} < {}", x[keys].real(), y[keys].real()));
        let pick = |x: &[Value], y: &[Value]| {
            (0..keys).map(|key| x[key].or_else(&in_turn, &y[key])).collect::<Vec<_>>()
        };
        let overtakes = (self.precedes)(code, &pick(&y, &x), &pick(&x, &y));
        open!(code, "if (({} != 0) == {in_turn})", overtakes.real());
        code.assign_each(&at(low), &y);
        code.assign_each(&at(high), &x);
        code.close();
    }
}

/// Which elements of each tile a kernel keeps, and whether it sorts them from the start.
#[derive(Clone, Copy)]
struct Tiles {
    length: usize,
    tile: usize,
    kept: usize,
    /// Whether all that is left is to finish a merge that began in global memory.
    is_merging: bool,
}

impl Compiler<'_> {
    pub fn sort(
        &mut self,
        axis: usize,
        operands: &[Tensor],
        results: &[Tensor],
        comparator: &Callable<'_>,
    ) {
        let lines = Lines::along(operands[0].dims(), axis);
        let is_key = |&n: &usize| comparator.reads(2 * n) || comparator.reads(2 * n + 1);
        let keys: Vec<_> = (0..operands.len()).filter(is_key).collect();
        let key_of = |operand: usize| keys.iter().position(|&key| key == operand);
        let precedes = |code: &mut Code, x: &[Value], y: &[Value]| {
            let pair = |(n, operand): (usize, &Tensor)| {
                [x, y].map(|side| {
                    key_of(n).map_or(Value::zero(operand.element()), |k| side[k].clone())
                })
            };
            let arguments: Vec<_> = operands.iter().enumerate().flat_map(pair).collect();
            comparator.call(code, &arguments).remove(0)
        };
        let elements = keys.iter().map(|&key| operands[key].element()).collect();
        let sorting = Sorting::new(lines, elements, &precedes);
        let load = |code: &mut Code, line: &str, element: &str| {
            let key = |&key: &usize| code.array(&operands[key]).at(lines.at(line, element));
            keys.iter().map(key).chain([sorting.position(element)]).collect()
        };
        let store = |code: &mut Code, line: &str, element: &str, sorted: &[Value]| {
            for (n, (operand, result)) in operands.iter().zip(results).enumerate() {
                let value = match key_of(n) {
                    Some(key) => sorted[key].clone(),
                    None => code.array(operand).at(lines.at(line, sorted[keys.len()].real())),
                };
                let to = code.array(result).at(lines.at(line, element));
                code.assign(&to, &value);
            }
        };
        self.sort_lines(&sorting, lines.length, lines.length, &load, &store);
    }

    pub fn top_k(&mut self, k: usize, operand: &Tensor, results: &[Tensor]) {
        let lines = Lines::along(operand.dims(), operand.dims().len() - 1);
        let total_order = operand.element().is_float();
        let precedes = |code: &mut Code, x: &[Value], y: &[Value]| {
            let greater = OpKind::Compare { direction: Direction::Gt, total_order };
            code.apply(&greater, &[&x[0], &y[0]], ElementType::Pred)
        };
        let sorting = Sorting::new(lines, vec![operand.element()], &precedes);
        let load = |code: &mut Code, line: &str, element: &str| {
            vec![code.array(operand).at(lines.at(line, element)), sorting.position(element)]
        };
        self.sort_lines(&sorting, lines.length, k, &load, &storing(results, lines.with_length(k)));
    }

    /// Sorts lines of the unsigned integers that `key` gives.
    /// Returns them and their first positions.
    pub(super) fn sort_keys(
        &mut self,
        lines: usize,
        length: usize,
        element: ElementType,
        key: &dyn Fn(&mut Code, &str, &str) -> String,
    ) -> [Tensor; 2] {
        let precedes = |_: &mut Code, x: &[Value], y: &[Value]| {
            Value::new(ElementType::Pred, format_args!("({} < {})", x[0].real(), y[0].real()))
        };
        let rows = Lines::rows(lines, length);
        let sorting = Sorting::new(rows, vec![element], &precedes);
        let load = |code: &mut Code, line: &str, item: &str| {
            vec![Value::new(element, key(code, line, item)), sorting.position(item)]
        };
        let sorted = [0, 1].map(|n| self.places.scratch(sorting.columns[n], &rows.dims()));
        self.sort_lines(&sorting, length, length, &load, &storing(&sorted, rows));
        sorted
    }

    /// Stores the first `kept` elements of each sorted line.
    fn sort_lines(
        &mut self,
        sorting: &Sorting<'_>,
        length: usize,
        kept: usize,
        load: Load<'_>,
        store: Store<'_>,
    ) {
        if sorting.lines * kept == 0 {
            return;
        }
        let tile = sorting.longest_tile().min(length.next_power_of_two().max(2));
        let tiles = Tiles { length, tile, kept, is_merging: false };
        if length <= tile {
            return self.sort_tiles(sorting, tiles, load, store);
        }
        // Only the first few of each tile can be among the first few of all.
        let narrows = kept <= tile / 4;
        let survivors =
            if narrows { length / tile * kept + kept.min(length % tile) } else { length };
        let rows = Lines::rows(sorting.lines, survivors);
        let columns =
            sorting.columns.iter().map(|&column| self.places.scratch(column, &rows.dims()));
        let columns: Vec<_> = columns.collect();
        let (reload, keep) = (loading(&columns, rows), storing(&columns, rows));
        if narrows {
            let keep = |code: &mut Code, line: &str, element: &str, sorted: &[Value]| {
                let element = format!("{element} / {tile} * {kept} + {element} % {tile}");
                keep(code, line, &element, sorted);
            };
            self.sort_tiles(sorting, tiles, load, &keep);
            return self.sort_lines(sorting, survivors, kept, &reload, store);
        }

        let whole = Tiles { kept: tile, ..tiles };
        self.sort_tiles(sorting, whole, load, &keep);
        let finish = |code: &mut Code, line: &str, element: &str, sorted: &[Value]| {
            open!(code, "if ({element} < {kept})");
            store(code, line, element, sorted);
            code.close();
        };
        let levels = length.next_power_of_two().ilog2();
        for level in tile.ilog2() + 1..=levels {
            let mut top = level;
            while top > tile.ilog2() {
                let steps = STEPS_IN_REGISTERS.min(top - tile.ilog2());
                self.exchange_far(sorting, &columns, rows, top - steps, steps, top == level);
                top -= steps;
            }
            let store: Store<'_> = if level == levels { &finish } else { &keep };
            self.sort_tiles(sorting, Tiles { is_merging: true, ..whole }, &reload, store);
        }
    }

    fn sort_tiles(
        &mut self,
        sorting: &Sorting<'_>,
        tiles: Tiles,
        load: Load<'_>,
        store: Store<'_>,
    ) {
        let Tiles { length, tile, kept, is_merging } = tiles;
        let (per_line, mut code) = (length.div_ceil(tile), Code::default());
        let count = sorting.lines * per_line;
        // Short lines share a block.
        let most = (2 * THREADS).min(sorting.longest_tile()) / tile;
        let slots = tile * most.clamp(1, count.next_power_of_two());
        let threads = if slots > 2 * THREADS { slots / 4 } else { slots / 2 }.max(WARP);
        let arrays: Vec<_> = sorting.columns.iter().map(|&c| code.shared(c, slots)).collect();
        let at = |slot: &str| arrays.iter().map(|array| array.at(slot)).collect::<Vec<_>>();
        let if_present = |code: &mut Code, slot: &str, limit: usize| {
            emit!(
                code,
                "const I tile = b * {} + {slot} / {tile}, line = tile / {per_line};",
                slots / tile
            );
            emit!(code, "const I element = tile % {per_line} * {tile} + {slot} % {tile};");
            open!(code, "if (tile < {count} && element < {length} && {slot} % {tile} < {limit})");
        };
        code.reach(count * tile + slots);

        open!(code, "for (I slot = t; slot < {slots}; slot += {threads})");
        if_present(&mut code, "slot", tile);
        let values = load(&mut code, "line", "element");
        code.assign_each(&at("slot"), &values);
        emit!(code, "}}\n}}");
        code.barrier();

        code.unroll(1);
        open!(
            code,
            "for (u32 half = {}; half < {tile}; half *= 2)",
            if is_merging { tile / 2 } else { 1 }
        );
        code.unroll(1);
        open!(code, "for (u32 gap = half; gap > 0; gap /= 2)");
        open!(code, "for (u32 pair = t; pair < {}; pair += {threads})", slots / 2);
        emit!(code, "const u32 low = 2 * pair - (pair & (gap - 1));");
        // A merge starts by comparing each element with its mirror image.
        emit!(
            code,
            "const u32 high = {} && gap == half ? low ^ (2 * gap - 1) : low + gap;",
            !is_merging
        );
        if_present(&mut code, "high", tile);
        sorting.exchange(&mut code, &arrays, "low", "high");
        emit!(code, "}}\n}}");
        code.barrier();
        emit!(code, "}}\n}}");

        open!(code, "for (I slot = t; slot < {slots}; slot += {threads})");
        if_present(&mut code, "slot", kept);
        store(&mut code, "line", "element", &at("slot"));
        emit!(code, "}}\n}}");
        self.launch(code, count.div_ceil(slots / tile), threads);
    }

    /// Takes `steps` steps of a merge, whose last is between elements `1 << shift` apart.
    fn exchange_far(
        &mut self,
        sorting: &Sorting<'_>,
        columns: &[Tensor],
        rows: Lines,
        shift: u32,
        steps: u32,
        starts_merge: bool,
    ) {
        let (group, length) = (1_usize << steps, rows.length);
        let per_line = length.next_power_of_two() / group;
        let gap = self.places.number(1 << shift);
        self.for_each(rows.count() * per_line, |code, i| {
            code.reach(2 * rows.count() * length);
            let gap = code.number(gap);
            emit!(code, "const I line = {i} / {per_line}, own = {i} % {per_line};");
            emit!(code, "const I low = own & ({gap} - 1), first = (own - low) * {group};");
            let mirrored = if starts_merge { group / 2 } else { group };
            let element = |n: &str| {
                format!("first + {n} * {gap} + ({n} < {mirrored} ? low : {gap} - 1 - low)")
            };
            let arrays: Vec<_> = columns.iter().map(|c| code.local(c.element(), group)).collect();
            let held: Vec<_> = arrays.iter().map(|array| array.at("n")).collect();
            let stored = code.each_at(columns, rows.at("line", &element("n")));
            let each = format!("#pragma unroll\nfor (u32 n = 0; n < {group}; ++n)");

            open!(code, "{each} if ({} < {length})", element("n"));
            code.assign_each(&held, &stored);
            code.close();
            open!(code, "#pragma unroll\nfor (u32 bit = {}; bit > 0; bit /= 2)", group / 2);
            open!(code, "{each}");
            emit!(code, "const u32 other = n ^ (bit == {mirrored} ? {} : bit);", group - 1);
            open!(code, "if (n < other && {} < {length})", element("other"));
            sorting.exchange(code, &arrays, "n", "other");
            emit!(code, "}}\n}}\n}}");
            open!(code, "{each} if ({} < {length})", element("n"));
            code.assign_each(&stored, &held);
            code.close();
        });
    }
}

fn loading(columns: &[Tensor], lines: Lines) -> impl Fn(&mut Code, &str, &str) -> Vec<Value> {
    move |code, line, element| code.each_at(columns, lines.at(line, element))
}

fn storing(columns: &[Tensor], lines: Lines) -> impl Fn(&mut Code, &str, &str, &[Value]) {
    move |code, line, element, values| {
        let to = code.each_at(columns, lines.at(line, element));
        code.assign_each(&to, values);
    }
}
