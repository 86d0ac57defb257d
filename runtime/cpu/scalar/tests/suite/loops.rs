//! Loops that carry arrays in memory.

use ferrule_core::{Cancel, Code};
use ferrule_cpu_base::Kernel;
use ferrule_cpu_scalar::small_loop;
use ferrule_interpreter::evaluate;
use ferrule_ir::{Literal, Module, Shape};

use crate::{Memory, parse, run};

/// Spells out `A`, an array of `size` integers, `I`, one integer, and `V`, an array of one.
/// `get` and `set` stand for a dynamic slice and a dynamic update of one element.
fn spell(text: &str, size: usize) -> String {
    let line = |line: &str| match *line.split_whitespace().collect::<Vec<_>>() {
        [to, "=", "get", x, at] => {
            format!("{to} = stablehlo.dynamic_slice {x}, {at}, sizes = [1] : (A, I) -> V\n")
        }
        [to, "=", "set", x, at, value] => {
            format!("{to} = stablehlo.dynamic_update_slice {x}, {value}, {at} : (A, V, I) -> A\n")
        }
        _ => format!("{line}\n"),
    };
    (text.lines().map(line).collect::<String>())
        .replace('A', &format!("tensor<{size}xi32>"))
        .replace('I', "tensor<i32>")
        .replace('V', "tensor<1xi32>")
}

/// A loop over `%i` that carries `%x` and `%y` into `%x2` and `%y2`, and captures `%table`.
/// `%j` is an index from the table, which may be out of bounds.
fn module(body: &str, size: usize) -> Module {
    parse(&spell(
        &format!(
            "func.func @main(%i0: I, %x0: A, %y0: A, %table: A, %n: I) -> (I, A, A) {{
              %r:3 = stablehlo.while(%i = %i0, %x = %x0, %y = %y0) : I, A, A
              cond {{
                %more = stablehlo.compare LT, %i, %n : (I, I) -> tensor<i1>
                stablehlo.return %more : tensor<i1>
              }} do {{
                %one = stablehlo.constant dense<1> : I
                %next = stablehlo.add %i, %one : I
                %entry = get %table %i
                %j = stablehlo.reshape %entry : (V) -> I
                {body}
                stablehlo.return %next, %x2, %y2 : I, A, A
              }}
              return %r#0, %r#1, %r#2 : I, A, A
            }}"
        ),
        size,
    ))
}

fn compile(module: &Module) -> Option<Box<dyn Kernel>> {
    let function = &module.functions[module.entry];
    small_loop(function, &function.body.ops[0], &function.body.parameters[3..]).unwrap()
}

fn arguments(module: &Module, trips: i128) -> Vec<Literal> {
    let function = &module.functions[module.entry];
    let array = function.shape(function.body.parameters[1]);
    let (size, mut rng) = (array.element_count() as i128, fastrand::Rng::with_seed(3));
    let mut random = || {
        let values: Vec<_> = (0..size).map(|_| rng.i128(-2..size.min(50) + 2)).collect();
        Literal::from_integers(array.clone(), &values)
    };
    let scalar = |value| Literal::from_integer(Shape::scalar(array.element()), value);
    vec![scalar(0), random(), random(), random(), scalar(trips)]
}

/// Checks the loop with arrays that are chosen between, copied to scratch, and only in memory.
/// Gives the sizes at which it was compiled.
fn check(body: &str) -> Vec<usize> {
    let check_size = |&size: &usize| {
        let module = module(body, size);
        let Some(kernel) = compile(&module) else { return false };
        for trips in [0, 1, 45] {
            let arguments = arguments(&module, trips);
            let mut memory: Vec<_> = arguments.iter().map(Memory::holding).collect();
            let (outputs, inputs) = memory.split_at_mut(3);
            // SAFETY: these are the loop's captures and its carried values.
            unsafe { run(&*kernel, inputs, outputs, &Cancel::default()) }.unwrap();
            let got: Vec<_> = memory.iter().map(Memory::literal).collect();
            assert_eq!(
                got[..3],
                evaluate(&module, &arguments).unwrap(),
                "size {size}, {trips} trips"
            );
            assert_eq!(got[3..], arguments[3..]);
        }
        true
    };
    SIZES.into_iter().filter(check_size).collect()
}

const SIZES: [usize; 4] = [3, 9, 20, 1000];

#[test]
fn a_scan_reads_and_writes_single_elements() {
    let body = "%a = get %y %j
                %b = stablehlo.add %a, %entry : V
                %x2 = set %x %i %b
                %y2 = set %y %j %b";
    assert_eq!(check(body), SIZES);
}

#[test]
fn an_array_can_be_read_after_it_is_updated() {
    let body = "%a = get %x %j
                %x1 = set %x %i %a
                %b = get %x %i
                %x2 = set %x1 %j %b
                %c = get %x %next
                %y2 = set %y %i %c";
    assert_eq!(check(body), SIZES);
}

#[test]
fn a_branch_updates_an_array_in_place() {
    let body = r#"%k = stablehlo.and %j, %one : I
                  %x2 = "stablehlo.case"(%k) ({
                    %x1 = set %x %j %entry
                    stablehlo.return %x1 : A
                  }, {
                    stablehlo.return %x : A
                  }) : (I) -> A
                  %a = get %x2 %i
                  %y2 = set %y %i %a"#;
    assert_eq!(check(body), SIZES);
}

#[test]
fn an_inner_loop_updates_an_array_in_place() {
    let body = "%m, %x2 = stablehlo.while(%k = %j, %z = %x) : I, A
                cond {
                  %on = stablehlo.compare LT, %k, %i : (I, I) -> tensor<i1>
                  stablehlo.return %on : tensor<i1>
                } do {
                  %a = get %z %k
                  %b = get %y %k
                  %c = stablehlo.add %a, %b : V
                  %k2 = stablehlo.add %k, %one : I
                  %z2 = set %z %k2 %c
                  stablehlo.return %k2, %z2 : I, A
                }
                %d = get %x2 %m
                %y2 = set %y %i %d";
    assert_eq!(check(body), SIZES);
}

#[test]
fn arrays_that_would_need_a_copy_get_one_only_if_they_are_small() {
    let swapped = "%x2 = set %y %i %entry
                   %y2 = set %x %j %entry";
    let forked = "%x2 = set %x %i %entry
                  %y2 = set %x %j %entry";
    let captured = "%x2 = set %table %j %entry
                    %y2 = set %y %i %entry";
    for body in [swapped, forked, captured] {
        assert_eq!(check(body), SIZES[..3]);
    }
}

#[test]
fn an_inner_loop_leaves_the_arrays_that_it_captures_alone() {
    let body = "%m, %sum = stablehlo.while(%k = %j, %total = %entry) : I, V
                cond {
                  %on = stablehlo.compare LT, %k, %i : (I, I) -> tensor<i1>
                  stablehlo.return %on : tensor<i1>
                } do {
                  %z = set %x %k %total
                  %a = get %z %i
                  %b = stablehlo.add %a, %total : V
                  %k2 = stablehlo.add %k, %one : I
                  stablehlo.return %k2, %b : I, V
                }
                %x2 = set %x %i %sum
                %y2 = set %y %j %sum";
    assert_eq!(check(body), SIZES[..3]);
}

#[test]
fn wide_arithmetic_is_left_to_vector_kernels() {
    let body = "%x2 = stablehlo.add %x, %y : A
                %y2 = stablehlo.xor %x2, %table : A";
    assert_eq!(check(body), SIZES[..3]);
    assert!(compile(&module(body, 400)).is_none());
}

#[test]
fn a_loop_stops_when_it_is_cancelled() {
    let body = "%x2 = set %x %j %entry
                %y2 = set %y %j %entry";
    let module = module(body, 3);
    let mut memory: Vec<_> = arguments(&module, 45).iter().map(Memory::holding).collect();
    let ((outputs, inputs), cancel) = (memory.split_at_mut(3), Cancel::default());
    cancel.cancel();
    // SAFETY: these are the loop's captures and its carried values.
    let outcome = unsafe { run(&*compile(&module).unwrap(), inputs, outputs, &cancel) };
    assert_eq!(outcome.unwrap_err().code(), Code::Cancelled);
}
