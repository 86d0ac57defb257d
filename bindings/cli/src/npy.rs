//! NumPy's `.npy` files, for the element types of tensors.

use std::io::{self, Write};

use ferrule::{ElementType, Error, HostArray, HostBuffer, Result, Shape};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's code for a type, without the byte order. It saves those of ml_dtypes as raw bytes.
fn type_code(element: ElementType) -> String {
    use ElementType as E;
    let kind = match element {
        E::Pred => 'b',
        E::S8 | E::S16 | E::S32 | E::S64 => 'i',
        E::U8 | E::U16 | E::U32 | E::U64 => 'u',
        E::F16 | E::F32 | E::F64 => 'f',
        E::C64 | E::C128 => 'c',
        _ => 'V',
    };
    format!("{kind}{}", element.size())
}

/// The type with this code. Raw bytes are taken for the `expected` type, if they can be.
fn element_type(code: &str, expected: Option<ElementType>) -> Option<ElementType> {
    // ml_dtypes gives one of its 8-bit floats the kind of NumPy's own.
    let code = if code == "f1" { "V1" } else { code };
    let named = ElementType::ALL.iter().copied().filter(|_| !code.starts_with('V'));
    expected.into_iter().chain(named).find(|&element| type_code(element) == code)
}

/// The text after a key of the header's dictionary.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = header.split_once(key)?;
    Some(rest.strip_prefix(['\'', '"'])?.trim_start().strip_prefix(':')?.trim_start())
}

struct Header<'a> {
    descr: &'a str,
    column_major: bool,
    dims: Vec<usize>,
    /// Where the elements start.
    end: usize,
}

fn header(file: &[u8]) -> Option<Header<'_>> {
    let (start, length) = match *file.strip_prefix(MAGIC)? {
        [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return None,
    };
    let end = start + length as usize;
    let text = std::str::from_utf8(file.get(start..end)?).ok()?;
    let descr = match field(text, "descr")?.strip_prefix(['\'', '"']) {
        Some(rest) => rest.split_once(['\'', '"'])?.0,
        None => "a record",
    };
    let (sizes, _) = field(text, "shape")?.strip_prefix('(')?.split_once(')')?;
    let sizes = sizes.split(',').map(|size| size.trim().trim_end_matches('L'));
    let dims = sizes
        .filter(|size| !size.is_empty())
        .map(|size| size.parse().ok())
        .collect::<Option<_>>()?;
    Some(Header {
        descr,
        column_major: field(text, "fortran_order")?.starts_with("True"),
        dims,
        end,
    })
}

/// The array in a file's bytes.
pub(crate) fn read(mut file: Vec<u8>, expected: Option<ElementType>) -> Result<HostArray<'static>> {
    if file.starts_with(b"PK") {
        let why = "this is an .npz archive; save each array on its own with numpy.save";
        return Err(Error::invalid_argument(why));
    }
    let Header { descr, column_major, dims, end } = header(&file).ok_or_else(|| {
        Error::invalid_argument("this is not an .npy file, or its header is damaged")
    })?;
    let element = element_type(descr.trim_start_matches(['<', '>', '|', '=']), expected);
    let element = element.ok_or_else(|| {
        let wanted = expected.map_or("a tensor's".into(), |element| element.to_string());
        Error::invalid_argument(format!(
            "its elements are {descr}, which cannot be read as {wanted}"
        ))
    })?;
    let is_foreign = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
    let shape = Shape::new(element, &dims);
    if file.len() - end != shape.byte_size() || !shape.is_static() {
        let (wanted, found) = (shape.byte_size(), file.len() - end);
        return Err(Error::data_loss(format!("{shape} takes {wanted} bytes, but it has {found}")));
    }
    if is_foreign {
        file[end..].chunks_exact_mut(element.real_part().size()).for_each(<[u8]>::reverse);
    }
    let step = |stride: &mut usize, &size: &usize| {
        Some(std::mem::replace(stride, stride.saturating_mul(size)) as isize)
    };
    let strides: Option<Vec<_>> =
        column_major.then(|| dims.iter().scan(element.size(), step).collect());
    let data = file[end..].as_ptr();
    // SAFETY: the file holds every element in either order, and moving it leaves them in place.
    Ok(unsafe { HostArray::from_raw_parts(shape, data, strides.as_deref(), Some(Box::new(file))) })
}

/// Writes a tensor as `numpy.save` would.
pub(crate) fn write(file: &mut impl Write, tensor: &HostBuffer) -> io::Result<()> {
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let code = type_code(tensor.shape().element());
    let dims: String = tensor.shape().dims().iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({dims})}}");
    // With the 10 bytes before it and a newline, the header fills a multiple of 64.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    file.write_all(&[MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(file, "{text:width$}")?;
    file.write_all(tensor.bytes())
}
