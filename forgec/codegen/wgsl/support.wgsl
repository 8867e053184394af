// The functions that every device's shaders may call. A shader gets only those that it uses.

fn barrier() {
    storageBarrier();
    workgroupBarrier();
}

var<workgroup> block_dissents: atomic<u32>;

// Whether every thread's flag is set. A barrier must come between two calls.
// wgpu does not clear shared memory, so the first answer may be a false no.
fn block_all(flag: bool) -> bool {
    if !flag { atomicStore(&block_dissents, 1u); }
    workgroupBarrier();
    let dissent = atomicLoad(&block_dissents);
    workgroupBarrier();
    atomicStore(&block_dissents, 0u);
    return dissent == 0u;
}

// The flags of 32 lanes of a subgroup, among which is `lane`.
fn ballot_around(flag: bool, lane: u32) -> u32 {
    return subgroupBallot(flag)[lane / 32u];
}

fn u64_div(x: u64, y: u64) -> u64 {
    if ((x | y) >> 32u) == 0lu { return u64(u32(x) / u32(y)); }
    var rest = x;
    var quotient = 0lu;
    let highest = min(i32(u64_leading_zeros(y)) - i32(u64_leading_zeros(x)), 63);
    for (var place = highest; place >= 0; place--) {
        let part = y << u32(place);
        quotient = (quotient << 1u) | u64(rest >= part);
        rest = select(rest, rest - part, rest >= part);
    }
    return quotient;
}

fn i64_div(x: i64, y: i64) -> i64 {
    let quotient = u64_div(select(u64(x), 0lu - u64(x), x < 0li), select(u64(y), 0lu - u64(y), y < 0li));
    return i64(select(quotient, 0lu - quotient, (x < 0li) != (y < 0li)));
}

// A float about which the driver knows nothing. It adds the zero, since two exclusive ors would cancel.
fn f32_from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits + arguments.zero);
}

// `x`, which the driver cannot merge with the operations that use it.
fn f32_opaque(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ arguments.zero);
}

// `y`, as a value that depends on `x` and may differ from it.
fn f32_apart(x: f32, y: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(y) ^ (bitcast<u32>(x) & arguments.zero));
}

// A GPU's quotient may be a few places off, so that 6 / 3 is not 2. An exact remainder in integers corrects it.
fn f32_div(x: f32, y: f32) -> f32 {
    let a = bitcast<u32>(x);
    let b = bitcast<u32>(y);
    let x_field = (a >> 23u) & 0xffu;
    let y_field = (b >> 23u) & 0xffu;
    let above = (a & 0x7fffffu) | 0x800000u;
    let below = (b & 0x7fffffu) | 0x800000u;
    let shift = select(23u, 24u, above < below);
    var digits = u32(f32(above) / f32(below) * f32(1u << shift));
    digits += u32(i32(floor(f32(i32((above << shift) - digits * below)) / f32(below))));
    digits += u32(2 * i32((above << shift) - digits * below) > i32(below));
    let field = i32(x_field) - i32(y_field) + 150 - i32(shift);
    let magnitude = min((u32(min(field, 255) - 1) << 23u) + digits, 0x7f800000u);
    // A huge divisor's reciprocal is subnormal, and could turn an infinity into NaN.
    let tamed = select(b, (b & 0x80000000u) | 0x3f800000u, (x_field == 255u) & (y_field != 255u));
    let are_normal = (x_field - 1u < 254u) & (y_field - 1u < 254u) & (field > 0);
    return select(x / bitcast<f32>(tamed), bitcast<f32>(((a ^ b) & 0x80000000u) | magnitude), are_normal);
}

// The same for the root of a positive, finite number.
fn f32_sqrt(x: f32) -> f32 {
    let field = bitcast<u32>(x) >> 23u;
    let square = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
    let shift = 24u - (field & 1u);
    var digits = u32(sqrt(f32(square) * f32(1u << shift)));
    digits += u32(i32(floor(f32(i32((square << shift) - digits * digits)) / f32(2u * digits))));
    digits += u32(i32((square << shift) - digits * digits) > i32(digits));
    return select(bitcast<f32>((((field + 125u) >> 1u) << 23u) + digits), sqrt(x), field == 0u);
}

// The driver cannot tell that the mask is the sign, or it would take `x + -x` for 0.
fn f32_neg(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ (0x80000000u + arguments.zero));
}

fn f32_is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

// An integer that is ordered as the float is. Both zeros give 0.
fn f32_rank(x: f32) -> i32 {
    let magnitude = bitcast<i32>(x) & 0x7fffffff;
    return select(magnitude, -magnitude, bitcast<i32>(x) < 0);
}

fn f32_eq(x: f32, y: f32) -> bool {
    return !f32_is_nan(x) & (f32_rank(x) == f32_rank(y));
}

fn f32_lt(x: f32, y: f32) -> bool {
    return !(f32_is_nan(x) | f32_is_nan(y)) & (f32_rank(x) < f32_rank(y));
}

fn f32_le(x: f32, y: f32) -> bool {
    return !(f32_is_nan(x) | f32_is_nan(y)) & (f32_rank(x) <= f32_rank(y));
}

// `float64` is f64 where the device has that, and else u64.
fn f64_from_bits(bits: u64) -> float64 {
    return bitcast<float64>(bits + arguments.wide_zero);
}

fn f64_opaque(x: float64) -> float64 {
    return bitcast<float64>(bitcast<u64>(x) ^ u64(arguments.zero));
}

fn f64_apart(x: f64, y: f64) -> f64 {
    return bitcast<f64>(bitcast<u64>(y) ^ (bitcast<u64>(x) & u64(arguments.zero)));
}

// The device's own conversion may take a subnormal for zero.
fn f64_widened(x: f32) -> float64 {
    let bits = bitcast<u32>(x);
    let tiny = bitcast<u64>(f64(bits & 0x7fffffu) * 0x1p-149) | (u64(bits >> 31u) << 63u);
    return f64_from_bits(select(bitcast<u64>(f64(x)), tiny, (bits & 0x7f800000u) == 0u));
}

fn f64_neg(x: float64) -> float64 {
    return bitcast<float64>(bitcast<u64>(x) ^ (F64_SIGN + arguments.wide_zero));
}

fn f64_is_nan(x: float64) -> bool {
    return (bitcast<u64>(x) & ~F64_SIGN) > F64_INFINITY;
}

fn f64_rank(x: float64) -> i64 {
    let magnitude = i64(bitcast<u64>(x) & ~F64_SIGN);
    return select(magnitude, -magnitude, bitcast<u64>(x) >= F64_SIGN);
}

fn f64_eq(x: float64, y: float64) -> bool {
    return !f64_is_nan(x) & (f64_rank(x) == f64_rank(y));
}

fn f64_lt(x: float64, y: float64) -> bool {
    return !(f64_is_nan(x) | f64_is_nan(y)) & (f64_rank(x) < f64_rank(y));
}

fn f64_le(x: float64, y: float64) -> bool {
    return !(f64_is_nan(x) | f64_is_nan(y)) & (f64_rank(x) <= f64_rank(y));
}
