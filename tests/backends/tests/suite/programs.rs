//! The programs that cases share, and short ways to use them.

use ferrule::{Buffer, Client, Code, CompileOptions, Executable, HostArray, Result};

pub const ADD: &str = "
func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %sum = stablehlo.add %x, %y : tensor<2xf32>
  return %sum : tensor<2xf32>
}";

/// [`ADD`], into the memory of its first argument.
pub const ADD_IN_PLACE: &str = "
func.func @main(%x: tensor<2xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<2xf32>) -> tensor<2xf32> {
  %sum = stablehlo.add %x, %y : tensor<2xf32>
  return %sum : tensor<2xf32>
}";

/// Adds the next infeed to its argument. It is pending until [`feed`], on any machine.
pub const ADD_INFEED: &str = r#"
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %token = stablehlo.after_all : !stablehlo.token
  %fed:2 = "stablehlo.infeed"(%token) : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %sum = stablehlo.add %x, %fed#0 : tensor<2xf32>
  return %sum : tensor<2xf32>
}"#;

/// Doubles its argument while that is positive: for ever, since infinity is.
pub const ENDLESS: &str = "
func.func @main(%start: tensor<f32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %end = stablehlo.while(%x = %start) : tensor<f32>
  cond {
    %more = stablehlo.compare GT, %x, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %x, %x : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %end : tensor<f32>
}";

pub fn compile(client: &Client, program: &str) -> Executable {
    client.compile(program, &CompileOptions::default()).unwrap()
}

pub fn vector(client: &Client, values: &[f32]) -> Buffer {
    client.buffer_from_slice(values, &[values.len()]).unwrap()
}

pub fn values(buffer: &Buffer) -> Vec<f32> {
    buffer.to_vec().unwrap()
}

/// The one result of a launch.
pub fn run(executable: &Executable, arguments: &[&Buffer]) -> Buffer {
    let [result] = executable.execute(arguments).unwrap().try_into().unwrap();
    result
}

/// Adds an entry to the first device's infeed queue.
pub fn feed(client: &Client, values: &[f32]) {
    let entry = [HostArray::from_slice(values, &[values.len()]).unwrap()];
    client.device(0).unwrap().transfer_to_infeed(&entry).unwrap();
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, code: Code, words: &[&str]) {
    let error = outcome.err().expect("this should fail");
    assert_eq!(error.code(), code, "{error}");
    assert!(
        words.iter().all(|word| error.message().contains(word)),
        "{error} lacks one of {words:?}"
    );
}
