//! Matrix factorizations with LAPACK's conventions, on faer.
//!
//! faer supplies the products, the triangular solves, and the iterations behind `eigh`, `svd` and a
//! large `eig`. What programs can see of LAPACK's packed forms is written here, since faer differs:
//! its QR drops columns that it finds negligible, its LU cannot pass a zero pivot, its reflectors
//! leave a complex diagonal, and it does not give out its Schur form.
//!
//! Nothing public is generic, so that faer is compiled once, here.

#![deny(unsafe_code)]

mod balance;
mod eig;
mod hermitian;
mod hessenberg;
mod householder;
#[expect(unsafe_code, reason = "tasks write separate bands of one matrix")]
mod job;
mod lu;
mod qr;
#[expect(unsafe_code, reason = "matrices are made in place on scratch memory")]
mod room;
mod scalar;
mod schur;
mod svd;
mod tridiagonal;

use std::mem::MaybeUninit;

use faer::{c32, c64};

pub use job::Threads;
use job::{Failed, Job, MOST_TENSORS, Sizes};
use room::Room;
use scalar::Scalar;

/// One routine, planned for a batch of problems of one size and element type.
pub struct Solver {
    routine: Routine,
    sizes: Sizes,
    count: usize,
    /// The bytes of a NaN, or of one half of a complex one.
    nan: &'static [u8],
}

struct Routine {
    solve: fn(&mut Job<'_>) -> Result<(), Failed>,
    scratch_bytes: usize,
    /// Rough nanoseconds for each element, and for each step of a cubic loop.
    cost: (f64, f64),
}

impl Solver {
    /// Plans a custom call for operands of these sizes, which the IR's verifier has passed. The
    /// target and the element type go by their names in the text. Gives `None` for unknown ones.
    pub fn new(target: &str, element: &str, operands: &[&[usize]]) -> Option<Self> {
        let name = target.strip_prefix("ferrule_")?;
        // A tridiagonal system takes its sizes from its right-hand sides.
        let (batch, &[m, n]) = operands.get(3).or(operands.first())?.split_last_chunk()?;
        let others = match operands.get(2).and_then(|dims| dims.last_chunk()) {
            Some(&[rows, _]) if name.contains("right") => rows,
            Some(&[_, columns]) if name.contains("left") => columns,
            _ => 0,
        };
        let sizes = Sizes { m, n, others };
        let (routine, nan): (_, &[u8]) = match element {
            "f32" => (routine::<f32>(name, sizes)?, &SINGLE_NAN),
            "f64" => (routine::<f64>(name, sizes)?, &DOUBLE_NAN),
            "complex<f32>" => (routine::<c32>(name, sizes)?, &SINGLE_NAN),
            "complex<f64>" => (routine::<c64>(name, sizes)?, &DOUBLE_NAN),
            _ => return None,
        };
        Some(Self { routine, sizes, count: batch.iter().product(), nan })
    }

    /// How many problems the batch has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The scratch memory that [`run`](Self::run) needs.
    pub fn scratch_bytes(&self) -> usize {
        self.routine.scratch_bytes
    }

    /// A rough time for one problem on one thread, in nanoseconds.
    pub fn cost(&self) -> u64 {
        let Sizes { m, n, others, .. } = self.sizes;
        let (each, cubic) = self.routine.cost;
        let elements = m as f64 * n.max(others) as f64;
        (50.0 + elements * (each + cubic * m.min(n) as f64)) as u64
    }

    /// Solves `count` problems, whose row-major tensors lie one after another in each slice.
    ///
    /// A problem with no answer gets NaNs. Results do not depend on how a batch is cut, nor on how
    /// `threads` shares out its tasks.
    pub fn run(
        &self,
        count: usize,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        scratch: &mut [MaybeUninit<u8>],
        threads: Threads<'_>,
    ) {
        let share = |length: usize| length.checked_div(count).unwrap_or(0);
        let mut steps = [[0; MOST_TENSORS]; 2];
        steps[0].iter_mut().zip(operands).for_each(|(step, all)| *step = share(all.len()));
        steps[1].iter_mut().zip(&*results).for_each(|(step, all)| *step = share(all.len()));
        for problem in 0..count {
            let mut job = Job::new(self.sizes, Room::new(scratch), threads);
            for ((own, all), step) in job.operands.iter_mut().zip(operands).zip(steps[0]) {
                *own = &all[problem * step..][..step];
            }
            for ((own, all), step) in job.results.iter_mut().zip(&mut *results).zip(steps[1]) {
                *own = &mut all[problem * step..][..step];
            }
            if (self.routine.solve)(&mut job).is_err() {
                let parts = job.results.iter_mut().flat_map(|own| own.chunks_mut(self.nan.len()));
                parts.for_each(|part| part.copy_from_slice(self.nan));
            }
        }
    }
}

const SINGLE_NAN: [u8; 4] = f32::NAN.to_ne_bytes();
const DOUBLE_NAN: [u8; 8] = f64::NAN.to_ne_bytes();

fn routine<T: Scalar>(name: &str, sizes: Sizes) -> Option<Routine> {
    use qr::{Side, multiply};
    use svd::Vectors;

    let solve: fn(&mut Job<'_>) -> Result<(), Failed> = match name {
        "lu" => lu::lu::<T>,
        "qr" => qr::qr::<T>,
        "qr_pivoted" => qr::pivoted::<T>,
        "householder_product" => qr::product::<T>,
        "householder_left" => |job| multiply::<T>(job, Side::Left, false),
        "householder_left_adjoint" => |job| multiply::<T>(job, Side::Left, true),
        "householder_right" => |job| multiply::<T>(job, Side::Right, false),
        "householder_right_adjoint" => |job| multiply::<T>(job, Side::Right, true),
        "hessenberg" => hessenberg::hessenberg::<T>,
        "tridiagonal_lower" => |job| hessenberg::tridiagonal::<T>(job, true),
        "tridiagonal_upper" => |job| hessenberg::tridiagonal::<T>(job, false),
        "tridiagonal_solve" => |job| tridiagonal::solve::<T>(job, false),
        "tridiagonal_solve_perturbed" => |job| tridiagonal::solve::<T>(job, true),
        "eigh_lower" => |job| hermitian::eigh::<T>(job, true),
        "eigh_upper" => |job| hermitian::eigh::<T>(job, false),
        "svd_values" => |job| svd::svd::<T>(job, Vectors::No),
        "svd_thin" => |job| svd::svd::<T>(job, Vectors::Thin),
        "svd_full" => |job| svd::svd::<T>(job, Vectors::Full),
        "eig_values" => |job| eig::eig::<T>(job, false, false),
        "eig_left" => |job| eig::eig::<T>(job, true, false),
        "eig_right" => |job| eig::eig::<T>(job, false, true),
        "eig_both" => |job| eig::eig::<T>(job, true, true),
        "schur" => schur::schur::<T>,
        _ => return None,
    };
    let (scratch, cost) = match name {
        "lu" => (lu::scratch::<T>(sizes), (4.0, 0.03)),
        "svd_values" => (svd::scratch::<T>(sizes, Vectors::No), (80.0, 0.2)),
        "svd_thin" => (svd::scratch::<T>(sizes, Vectors::Thin), (150.0, 0.8)),
        "svd_full" => (svd::scratch::<T>(sizes, Vectors::Full), (150.0, 0.8)),
        "schur" => (schur::scratch::<T>(sizes), (150.0, 10.0)),
        _ if name.starts_with("eigh") => (hermitian::scratch::<T>(sizes), (100.0, 0.4)),
        _ if name.starts_with("eig") => {
            (eig::scratch::<T>(sizes, name != "eig_values"), (200.0, 4.0))
        }
        _ if name.starts_with("tridiagonal_solve") => {
            (tridiagonal::scratch::<T>(sizes), (10.0, 0.0))
        }
        _ => (qr::scratch::<T>(sizes), (15.0, 0.1)),
    };
    let weight = if T::IS_REAL { 1.0 } else { 3.0 };
    Some(Routine {
        solve,
        scratch_bytes: scratch.bytes(),
        cost: (cost.0 * weight, cost.1 * weight),
    })
}
