//! What programs compile to. That the kernels are right is checked on the simulated driver.

use ferrule_core::{Cancel, Code, Result};
use ferrule_cuda_codegen::{Base, Schedule, Step, compile};
use ferrule_ir::op::Transposition;
use ferrule_ir::{ElementType, parse, verify};

/// A function whose `body` leaves its result in `%y`. `$X` and `$Y` stand for the two types.
fn try_compile(x: &str, y: &str, body: &str) -> Result<Schedule> {
    let text = format!("func.func @main(%x: $X) -> $Y {{\n{body}\nreturn %y : $Y\n}}");
    let text = text.replace("$X", &format!("tensor<{x}>")).replace("$Y", &format!("tensor<{y}>"));
    let module = verify(parse(text.as_bytes()).unwrap()).unwrap();
    compile(&module, &[], &Cancel::default())
}

fn schedule(x: &str, y: &str, body: &str) -> Schedule {
    try_compile(x, y, body).unwrap()
}

fn square(tensor: &str) -> String {
    schedule(tensor, tensor, "%y = stablehlo.multiply %x, %x : $X").source
}

#[test]
fn large_maps_move_16_bytes_at_a_time() {
    for (element, pack) in [("f64", "u64, 2"), ("f32", "u32, 4"), ("bf16", "u16, 8")] {
        assert!(square(&format!("100003x{element}")).contains(&format!("*(Pack<{pack}>*)")));
    }
}

#[test]
fn indices_are_wide_only_where_sizes_need_it() {
    assert!(!square("500000000xf32").contains("typedef u64 I"));
    assert!(!square("2000000000xf32").contains("typedef u32 I"));
}

#[test]
fn a_source_has_only_the_helpers_that_it_uses() {
    assert!(!square("8xf32").contains("asm("));
    assert!(square("8xf16").contains("cvt.rn.f16.f32"));
}

/// Adding to the bits of a GPU's NaN would give -0.
#[test]
fn arithmetic_is_rounded_to_bf16_by_the_device() {
    for op in ["add", "subtract", "multiply", "divide"] {
        let body = format!("%0 = stablehlo.rsqrt %x : $X\n%y = stablehlo.{op} %0, %x : $X");
        let source = schedule("8xbf16", "8xbf16", &body).source;
        assert!(source.contains("= to_bf16(") && !source.contains("32767u"), "{source}");
    }
}

#[test]
fn a_transpose_goes_through_shared_memory() {
    let body = "%y = stablehlo.transpose %x, dims = [1, 0] : ($X) -> $Y";
    assert!(schedule("500x300xf32", "300x500xf32", body).source.contains("__shared__"));
}

fn softmax(tensor: &str) -> Schedule {
    let body = "%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %e = stablehlo.exponential %x : $X
        %sums = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]
          : ($X, tensor<f32>) -> tensor<512xf32>
        %spread = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<512xf32>) -> $X
        %y = stablehlo.divide %e, %spread : $X";
    schedule(tensor, tensor, body)
}

#[test]
fn a_reduction_and_its_use_are_one_kernel() {
    let Schedule { steps, temp_bytes, .. } = softmax("512x1000xf32");
    assert_eq!((steps.len(), temp_bytes), (1, 0));
}

/// These rows are too long for shared memory, so the exponentials wait in global memory.
#[test]
fn only_memory_that_crosses_no_barrier_is_restricted() {
    let Schedule { steps, kernels, source, .. } = softmax("512x9000xf32");
    assert_eq!(steps.len(), 1);
    assert_eq!(source.matches("__restrict__").count(), kernels[0].parameters - 1, "{source}");
}

#[test]
fn a_product_reads_its_operands_where_they_lie() {
    let body = "%y = stablehlo.dot_general %x, %x, batching_dims = [1] x [1],
        contracting_dims = [2] x [2] : ($X, $X) -> $Y";
    let Schedule { steps, source, .. } = schedule("100x12x64xbf16", "12x100x100xf32", body);
    let [Step::Product(product)] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!([product.m, product.n, product.k, product.batch], [100, 100, 64, 12]);
    assert_eq!([product.operands, product.result], [ElementType::BF16, ElementType::F32]);
    for (side, transposition) in
        [(product.a, Transposition::Transpose), (product.b, Transposition::None)]
    {
        assert_eq!((side.place.base, side.transposition), (Base::Parameter(0), transposition));
        assert_eq!([side.leading, side.batch_stride], [12 * 64, 64]);
    }
    assert!(source.is_empty());
}

#[test]
fn steps_that_are_alike_share_a_kernel() {
    let layer = |from: &str, to: &str| {
        format!(
            "{to}_p = stablehlo.dot_general {from}, %x, contracting_dims = [1] x [0] : ($X, $X) -> $X
            {to} = stablehlo.tanh {to}_p : $X\n"
        )
    };
    let body =
        [layer("%x", "%a"), layer("%a", "%b"), layer("%b", "%c"), layer("%c", "%y")].concat();
    let Schedule { steps, kernels, .. } = schedule("256x256xf32", "256x256xf32", &body);
    // One of the two works in place.
    assert_eq!((steps.len(), kernels.len()), (8, 2));
}

#[test]
fn a_convolution_copies_only_some_of_its_windows_at_a_time() {
    let body = "%w = stablehlo.slice %x [0:1, 0:1, 0:8192] : ($X) -> tensor<1x1x8192xf32>
        %k = stablehlo.reshape %w : (tensor<1x1x8192xf32>) -> tensor<2x1x4096xf32>
        %y = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
          window = {stride = [1]} {feature_group_count = 1 : i64, batch_group_count = 1 : i64}
          : ($X, tensor<2x1x4096xf32>) -> $Y";
    assert!(schedule("1x1x1004095xf32", "1x2x1000000xf32", body).temp_bytes < 300 << 20);
}

fn counted_loop(tensor: &str, trips: u64) -> Vec<Step> {
    let body = format!(
        "%zero = stablehlo.constant dense<0> : tensor<i32>
        %n, %y = stablehlo.while(%i = %zero, %a = %x) : tensor<i32>, $X
        cond {{
          %end = stablehlo.constant dense<{trips}> : tensor<i32>
          %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %one = stablehlo.constant dense<1> : tensor<i32>
          %j = stablehlo.add %i, %one : tensor<i32>
          %b = stablehlo.sine %a : $X
          stablehlo.return %j, %b : tensor<i32>, $X
        }}"
    );
    schedule(tensor, tensor, &body).steps
}

#[test]
fn a_counted_loop_never_waits_for_the_device() {
    assert!(matches!(counted_loop("100000xf32", 7)[..], [.., Step::Repeat { trips: 7, .. }]));
}

#[test]
fn a_small_loop_runs_within_kernels_that_end_soon() {
    assert!(matches!(counted_loop("8xf32", 1000)[..], [Step::Launch { .. }]));
    let steps = counted_loop("8xf32", 1_000_000);
    assert!(
        matches!(steps[..], [_, Step::Repeat { trips: 30, .. }, Step::Launch { .. }]),
        "{steps:?}"
    );
}

#[test]
fn an_op_with_no_kernel_is_named() {
    let body = r#"%y = "stablehlo.sort"(%x) ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %v = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> tensor<3xf32>
          %d = stablehlo.dot_general %v, %v, contracting_dims = [0] x [0]
            : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>
          %c = stablehlo.compare LT, %d, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %c : tensor<i1>
        }) {dimension = 0 : i64} : ($X) -> $Y"#;
    let error = try_compile("8xf32", "8xf32", body).unwrap_err();
    assert_eq!(error.code(), Code::Unimplemented);
    let words = "broadcast_in_dim: the GPU has no kernel for it on tensors within a region of sort";
    assert!(error.message().starts_with("4:") && error.message().ends_with(words), "{error}");
}
