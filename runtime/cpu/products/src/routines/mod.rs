//! The innermost loops, compiled once for each type and instruction set.
//!
//! They find elements through tables of byte offsets instead of strides. A table costs one scalar
//! load a step, which the processor has room for, and lets the same loop walk a transposed matrix,
//! axes that cannot be merged, or a convolution's overlapping windows.

mod inner;
mod lanes;
mod pack;
mod stream;
mod tile;

use ferrule_cpu_base::Isa;
use ferrule_ir::ElementType;

pub use inner::{INNER_COLUMNS, INNER_ROWS, InnerProducts, SHORT_VECTORS};
pub use lanes::LaneProducts;
pub use pack::Pack;
pub use stream::{PATCH_DEPTH, Stream};
pub use tile::{AddInto, Scatter, Strip, TILE_ROWS};

use crate::vector::portable::Array;
use crate::vector::{Bf16, F16, Native, Rearrange, Source, Vector};

/// How far ahead to prefetch in a stream. Any further gets in the way of the processor's own.
const BYTES_AHEAD: usize = 256;

/// Byte offsets, one for each index.
#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    pub table: &'a [isize],
    /// The table is made of runs of this many elements that lie side by side.
    pub run: usize,
}

/// The tiles of one width, by height less one.
type Tiles = [unsafe fn(&Strip<'_>); TILE_ROWS];

/// The loops that sum in one type.
pub struct Routines {
    /// The bytes in a scalar.
    pub size: usize,
    /// The lanes in a vector of every routine but the tiles.
    pub lanes: usize,
    pub tile_lanes: usize,
    /// By width in vectors, less one.
    pub tiles: &'static [Tiles],
    pub scatter: unsafe fn(&Scatter<'_>),
    pub add_into: unsafe fn(&AddInto),
    /// For a B of the sum's own type.
    pub narrow_stream: unsafe fn(&Stream<'_>),
    /// For an A of the sum's own type.
    pub short_inner_products: unsafe fn(&InnerProducts<'_>),
    /// With B contiguous along the lanes, and with B the same in all.
    pub lane_products: [unsafe fn(&LaneProducts<'_>); 2],
    native: Readers,
    /// For bf16 and f16.
    narrow: Option<[Readers; 2]>,
}

/// The loops that depend on how an operand is stored.
pub struct Readers {
    pub pack: unsafe fn(&Pack<'_>),
    pub stream: unsafe fn(&Stream<'_>),
    /// By the number of columns, less one.
    pub inner_products: [unsafe fn(&InnerProducts<'_>); INNER_COLUMNS],
}

impl Routines {
    /// The loops that sum in `element`, which is f32, f64, i32 or i64.
    pub fn of(element: ElementType, isa: Isa) -> &'static Self {
        #[cfg(target_arch = "x86_64")]
        use crate::vector::avx2::{F32x8, F64x4, I32x8};
        #[cfg(target_arch = "x86_64")]
        use crate::vector::avx512::{F32x16, F64x8};
        use ElementType::{F32, F64, S32};

        // The widest tile takes three quarters of the registers, of which there are 16 or 32.
        macro_rules! routines {
            ($vector:ty, $tile:ty, [$($width:literal)*] $(, $widening:ident)?) => {
                &const {
                    Self::new::<$vector, $tile>(&const { [$(tiles::<$tile, $width>()),*] })
                        $(.$widening::<$vector>())?
                }
            };
        }
        match (element, isa) {
            #[cfg(target_arch = "x86_64")]
            (F32, Isa::Avx512) => routines!(F32x8, F32x16, [1 2 3 4], widening),
            #[cfg(target_arch = "x86_64")]
            (F64, Isa::Avx512) => routines!(F64x4, F64x8, [1 2 3 4]),
            #[cfg(target_arch = "x86_64")]
            (F32, Isa::Avx2) => routines!(F32x8, F32x8, [1 2], widening),
            #[cfg(target_arch = "x86_64")]
            (F64, Isa::Avx2) => routines!(F64x4, F64x4, [1 2]),
            #[cfg(target_arch = "x86_64")]
            (S32, Isa::Avx2 | Isa::Avx512) => routines!(I32x8, I32x8, [1 2]),
            #[cfg(target_arch = "aarch64")]
            (F32, Isa::Portable) => routines!(Array<f32, 4>, Array<f32, 4>, [1 2 3 4], widening),
            #[cfg(target_arch = "aarch64")]
            (F64, Isa::Portable) => routines!(Array<f64, 2>, Array<f64, 2>, [1 2 3 4]),
            (F32, _) => routines!(Array<f32, 4>, Array<f32, 4>, [1 2], widening),
            (F64, _) => routines!(Array<f64, 2>, Array<f64, 2>, [1 2]),
            (S32, _) => routines!(Array<i32, 4>, Array<i32, 4>, [1]),
            _ => routines!(Array<i64, 2>, Array<i64, 2>, [1]),
        }
    }

    /// The loops that read an operand of this type, which is the sum's own, bf16 or f16.
    pub fn readers(&self, element: ElementType) -> &Readers {
        match (element, &self.narrow) {
            (ElementType::BF16, Some([bf16, _])) => bf16,
            (ElementType::F16, Some([_, f16])) => f16,
            _ => &self.native,
        }
    }

    /// The columns in the widest tile: a power of two.
    pub fn panel_width(&self) -> usize {
        self.tiles.len() * self.tile_lanes
    }

    const fn new<V: Rearrange, Tile: Vector>(tiles: &'static [Tiles]) -> Self {
        Self {
            size: size_of::<V::Scalar>(),
            lanes: V::LANES,
            tile_lanes: Tile::LANES,
            tiles,
            scatter: V::enter::<tile::ScatterTile>,
            add_into: V::enter::<AddInto>,
            narrow_stream: V::enter::<stream::MultiplyNarrow<Native>>,
            short_inner_products: V::enter::<inner::MultiplyShort<Native>>,
            lane_products: [V::enter::<lanes::Multiply<false>>, V::enter::<lanes::Multiply<true>>],
            native: Readers::new::<V, Native>(),
            narrow: None,
        }
    }

    const fn widening<V: Rearrange>(self) -> Self
    where
        Bf16: Source<V>,
        F16: Source<V>,
    {
        Self { narrow: Some([Readers::new::<V, Bf16>(), Readers::new::<V, F16>()]), ..self }
    }
}

impl Readers {
    const fn new<V: Rearrange, S: Source<V>>() -> Self {
        Self {
            pack: V::enter::<pack::PackPanels<S>>,
            stream: V::enter::<stream::Multiply<S>>,
            inner_products: [
                V::enter::<inner::Multiply<S, 1>>,
                V::enter::<inner::Multiply<S, 2>>,
                V::enter::<inner::Multiply<S, 3>>,
            ],
        }
    }
}

const fn tiles<V: Vector, const WIDTH: usize>() -> Tiles {
    [
        V::enter::<tile::Multiply<1, WIDTH>>,
        V::enter::<tile::Multiply<2, WIDTH>>,
        V::enter::<tile::Multiply<3, WIDTH>>,
        V::enter::<tile::Multiply<4, WIDTH>>,
        V::enter::<tile::Multiply<5, WIDTH>>,
        V::enter::<tile::Multiply<6, WIDTH>>,
    ]
}
