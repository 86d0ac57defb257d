// types: complex<f32> complex<f64>
// run: [(1, 2), (-5, 10)], [(3, 4), (1, 2)] ~= [(-5, 10), (-25, 0)], [(0.44, 0.08), (3, 4)]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>) {
  %multiply = stablehlo.multiply %x, %y : tensor<2x$T>
  %divide = stablehlo.divide %x, %y : tensor<2x$T>
  return %multiply, %divide : tensor<2x$T>, tensor<2x$T>
}
// -----
// No square overflows on the way.
// types: complex<f32> complex<f64>
// run: [(max, 0), (1, 1)], [(max, 0), (0, 0)] == [(1, 0), (inf, inf)]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %divide = stablehlo.divide %x, %y : tensor<2x$T>
  return %divide : tensor<2x$T>
}
// -----
// run: [(3, -4), (-0, 0), (max, 1), (inf, nan), (tiny, 0)] == [5, 0, max, inf, tiny]
func.func @main(%x: tensor<5xcomplex<f32>>) -> tensor<5xf32> {
  %abs = stablehlo.abs %x : (tensor<5xcomplex<f32>>) -> tensor<5xf32>
  return %abs : tensor<5xf32>
}
// -----
// run: [(3, -4), (-0, 0), (max, 1), (inf, nan), (tiny, 0)] == [5, 0, max, inf, tiny]
func.func @main(%x: tensor<5xcomplex<f64>>) -> tensor<5xf64> {
  %abs = stablehlo.abs %x : (tensor<5xcomplex<f64>>) -> tensor<5xf64>
  return %abs : tensor<5xf64>
}
// -----
// types: complex<f32> complex<f64>
// run: [(3, -4), (0, 0)] ~= [(0.6, -0.8), (0, 0)]
func.func @main(%x: tensor<2x$T>) -> tensor<2x$T> {
  %sign = stablehlo.sign %x : tensor<2x$T>
  return %sign : tensor<2x$T>
}
// -----
// The sign of zero picks the side of a branch cut.
// types: complex<f32> complex<f64>
// run: [(-4, 0), (-4, -0), (0, 0)] ~= [(0, 2), (0, -2), (0, 0)],
//   [(1.3862943611198906, 3.141592653589793), (1.3862943611198906, -3.141592653589793), (-inf, 0)]
func.func @main(%x: tensor<3x$T>) -> (tensor<3x$T>, tensor<3x$T>) {
  %sqrt = stablehlo.sqrt %x : tensor<3x$T>
  %log = stablehlo.log %x : tensor<3x$T>
  return %sqrt, %log : tensor<3x$T>, tensor<3x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0.5, 1), (-2, 0.25)]
//   ~= [(0.8908079042931286, 1.3873511113297634), (0.13112803702368242, 0.033482484899570245)],
//   [(-0.10919209570687138, 1.3873511113297634), (-0.8688719629763175, 0.033482484899570245)],
//   [(0.5893274981708231, 0.5880026035475675), (0.03031231090821742, 2.896613990462929)],
//   [(0.6562103462512944, 0.252250351349282), (0.11670074733243299, 0.026146512968650146)]
func.func @main(%x: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %exponential = stablehlo.exponential %x : tensor<2x$T>
  %exponential_minus_one = stablehlo.exponential_minus_one %x : tensor<2x$T>
  %log_plus_one = stablehlo.log_plus_one %x : tensor<2x$T>
  %logistic = stablehlo.logistic %x : tensor<2x$T>
  return %exponential, %exponential_minus_one, %log_plus_one, %logistic : tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0.5, 1), (-2, 0.25)]
//   ~= [(0.7397922644560138, 1.0313360742545512), (-0.9378612777147958, -0.10512381651256376)],
//   [(1.3541806567045842, -0.5634214652309818), (-0.42921929868816616, 0.22969972965814134)],
//   [(0.195577310065934, 0.8429662048457832), (1.5966892107707558, 1.099398135211779)],
//   [(1.0428307283443612, 0.806877412163085), (-0.968214572183509, 0.017009461384601497)]
func.func @main(%x: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %sine = stablehlo.sine %x : tensor<2x$T>
  %cosine = stablehlo.cosine %x : tensor<2x$T>
  %tan = stablehlo.tan %x : tensor<2x$T>
  %tanh = stablehlo.tanh %x : tensor<2x$T>
  return %sine, %cosine, %tan, %tanh : tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0.5, 1), (-2, 0.25)]
//   ~= [(0.8044958641907104, -0.49720578787857844), (0.043767830932898176, -0.7030101815281646)],
//   [(0.968010263876075, 0.3743974813570646), (0.6763808635679436, 1.0668341024330164)],
//   [(0.5, -1.0), (-2.0, -0.25)], [(-0.75, 1.0), (3.9375, -1.0)]
func.func @main(%x: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %rsqrt = stablehlo.rsqrt %x : tensor<2x$T>
  %cbrt = stablehlo.cbrt %x : tensor<2x$T>
  %conj = chlo.conj %x : tensor<2x$T> -> tensor<2x$T>
  %square = chlo.square %x : tensor<2x$T> -> tensor<2x$T>
  return %rsqrt, %cbrt, %conj, %square : tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0.5, 1), (-2, 0.25)]
//   ~= [(0.34943906285721327, 0.9261330313501824), (-1.427924144520526, 1.3287633703408075)],
//   [(1.2213572639376833, -0.9261330313501824), (2.9987204713154223, -1.3287633703408075)],
//   [(0.9078874949608804, 0.708303336014054), (-1.1121113339878292, 0.04954423214593718)],
//   [(0.2815489951353344, 0.9488645314371681), (-3.514110100973512, 0.9307821094643965)]
func.func @main(%x: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %asin = chlo.asin %x : tensor<2x$T> -> tensor<2x$T>
  %acos = chlo.acos %x : tensor<2x$T> -> tensor<2x$T>
  %atan = chlo.atan %x : tensor<2x$T> -> tensor<2x$T>
  %sinh = chlo.sinh %x : tensor<2x$T> -> tensor<2x$T>
  return %asin, %acos, %atan, %sinh : tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0.5, 1), (-2, 0.25)]
//   ~= [(0.7328576759736453, 0.8959074812088902), (-1.449208152255119, 0.11147792536848175)],
//   [(0.9261330313501824, 1.2213572639376833), (1.3287633703408075, 2.9987204713154223)],
//   [(0.2388778612568591, 0.847575660670829), (-0.5358800995910896, 1.489877611175685)],
//   [(0.6092589091577942, 0.43848657989259526), (3.645238137997194, -0.8972996245648263)]
func.func @main(%x: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %asinh = chlo.asinh %x : tensor<2x$T> -> tensor<2x$T>
  %acosh = chlo.acosh %x : tensor<2x$T> -> tensor<2x$T>
  %atanh = chlo.atanh %x : tensor<2x$T> -> tensor<2x$T>
  %cosh = chlo.cosh %x : tensor<2x$T> -> tensor<2x$T>
  return %asinh, %acosh, %atanh, %cosh : tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [(0, 0), (0, 0), (1, 1)], [(0, 0), (2, 0), (0.5, 1)]
//   ~= [(1, 0), (0, 0), (0.40066705237582756, 0.3653108667369295)]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> tensor<3x$T> {
  %power = stablehlo.power %x, %y : tensor<3x$T>
  return %power : tensor<3x$T>
}
// -----
// The order is by real part, then by imaginary part.
// types: complex<f32> complex<f64>
// run: [(1, 5), (1, 2)], [(2, 0), (1, -2)] == [(1, 5), (1, -2)], [(2, 0), (1, 2)]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>) {
  %minimum = stablehlo.minimum %x, %y : tensor<2x$T>
  %maximum = stablehlo.maximum %x, %y : tensor<2x$T>
  return %minimum, %maximum : tensor<2x$T>, tensor<2x$T>
}
