func.func @main(%x: tensor<?xf32>) -> tensor<8xf32> {
  return %x : tensor<8xf32>
}
