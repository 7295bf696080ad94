func.func @square(%values: tensor<4xf32>) -> tensor<4xf32> {
  %squares = arith.mulf %values, %values : tensor<4xf32>
  return %squares : tensor<4xf32>
}
