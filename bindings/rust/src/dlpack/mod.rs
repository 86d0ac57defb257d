//! Exchanging tensors with other libraries through [DLPack](https://dmlc.github.io/dlpack/latest/).
//!
//! This is the only module that knows the crate `dlpark`, and none of its types show through.

mod cuda;

use std::ffi::c_void;

use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};

use crate::{
    AddressSpace, Buffer, Device, ElementType, Error, Export, HostArray, HostBufferSemantics,
    Result, Shape,
};

/// The newest version of DLPack that is understood, major and minor.
pub const VERSION: (u32, u32) =
    (dlpark::ffi::DLPACK_MAJOR_VERSION, dlpark::ffi::DLPACK_MINOR_VERSION);

/// Which of DLPack's two C structs holds a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abi {
    /// `DLManagedTensor`, which has no flags and so cannot say that it is read-only.
    Legacy,
    /// `DLManagedTensorVersioned`, of DLPack 1.x.
    Versioned,
}

/// What an export does with the buffer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ownership {
    /// Lends it, read-only.
    Share,
    /// Gives a writable copy.
    Copy,
    /// Deletes the buffer and gives its memory, writable: or a copy, if anything else can see it.
    Take,
}

/// An owned DLPack tensor. Dropping it calls its deleter.
pub struct ManagedTensor(Handle);

enum Handle {
    Legacy(Managed<DLManagedTensor>),
    Versioned(Managed<DLManagedTensorVersioned>),
}

/// The elements of a [`ManagedTensor`] in host memory.
#[doc(hidden)]
pub struct Layout {
    pub shape: Shape,
    pub data: *mut u8,
    pub byte_strides: Option<Vec<isize>>,
    /// A legacy tensor does not say.
    pub is_writable: Option<bool>,
}

impl ManagedTensor {
    /// Takes over a producer's tensor. If its version is unknown, this deletes it and fails.
    ///
    /// # Safety
    /// `raw` must be a valid struct of that kind, which nothing else will delete, and whose deleter
    /// may run on any thread. Nothing may write its elements while a buffer shares them.
    pub unsafe fn from_raw(raw: *mut c_void, abi: Abi) -> Result<Self> {
        // SAFETY: the caller gives up a valid struct of this kind.
        let handle = unsafe {
            match abi {
                Abi::Legacy => Managed::from_raw(raw.cast()).map(Handle::Legacy),
                Abi::Versioned => Managed::from_raw(raw.cast()).map(Handle::Versioned),
            }
        };
        handle.map(Self).map_err(malformed)
    }

    /// Hands the struct to a consumer, which must call its deleter.
    pub fn into_raw(self) -> *mut c_void {
        match self.0 {
            Handle::Legacy(managed) => managed.into_raw().cast(),
            Handle::Versioned(managed) => managed.into_raw().cast(),
        }
    }

    /// Which struct it is.
    pub fn abi(&self) -> Abi {
        match self.0 {
            Handle::Legacy(_) => Abi::Legacy,
            Handle::Versioned(_) => Abi::Versioned,
        }
    }

    /// Where the elements are, if they are in host memory.
    #[doc(hidden)]
    pub fn layout(&self) -> Result<Layout> {
        let DLDevice { device_type, device_id } = self.view()?.0.device();
        if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST]
            .contains(&device_type)
        {
            return Err(Error::unimplemented(format!(
                "the DLPack tensor is on device {device_id} of type {}, not in host memory",
                device_type.0
            )));
        }
        self.elements()
    }

    /// The CUDA device that it is on, if any.
    pub fn cuda_ordinal(&self) -> Option<i32> {
        let DLDevice { device_type, device_id } = self.view().ok()?.0.device();
        is_cuda(device_type.0).then_some(device_id)
    }

    /// Where the elements are, on whatever device.
    fn elements(&self) -> Result<Layout> {
        let (view, flags) = self.view()?;
        let element = element_type(view.dtype(), flags)?;
        // `view` has refused negative sizes.
        let dims: Vec<_> = view.shape().iter().map(|&size| size as usize).collect();
        let shape = Shape::new(element, &dims);
        if view.data_ptr().is_null() && shape.element_count() > 0 {
            return Err(malformed(format!("{shape} has a null data pointer")));
        }
        let data =
            view.data_ptr().cast::<u8>().wrapping_add(view.byte_offset() as usize).cast_mut();
        let in_bytes = |&stride: &i64| (stride as isize).wrapping_mul(element.size() as isize);
        let byte_strides = view.strides().map(|all| all.iter().map(in_bytes).collect());
        let is_writable =
            (self.abi() == Abi::Versioned).then(|| !flags.contains(DlpackFlags::READ_ONLY));
        Ok(Layout { shape, data, byte_strides, is_writable })
    }

    fn view(&self) -> Result<(TensorRef<'_>, DlpackFlags)> {
        // SAFETY: the struct is valid while we own it. This skips `Managed::validate`, which would
        // refuse the null strides that producers still send in the newer versions.
        let view = unsafe {
            match &self.0 {
                Handle::Legacy(it) => {
                    TensorRef::from_raw(it.tensor()).map(|view| (view, it.flags()))
                }
                Handle::Versioned(it) => {
                    TensorRef::from_raw(it.tensor()).map(|view| (view, it.flags()))
                }
            }
        };
        view.map_err(malformed)
    }
}

/// Whether a DLPack device type is that of a CUDA device's memory.
#[doc(hidden)]
pub fn is_cuda(device_type: u32) -> bool {
    [DLDeviceType::CUDA.0, DLDeviceType::CUDAMANAGED.0].contains(&device_type)
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid_argument(format!("the DLPack tensor cannot be read: {why}"))
}

fn data_type(element: ElementType) -> Option<DLDataType> {
    use ElementType as E;
    let code = match element {
        E::Pred => return Some(DLDataType::scalar(DLDataTypeCode::BOOL, 8)),
        E::S2 | E::S4 | E::S8 | E::S16 | E::S32 | E::S64 => DLDataTypeCode::INT,
        E::U2 | E::U4 | E::U8 | E::U16 | E::U32 | E::U64 => DLDataTypeCode::UINT,
        E::F16 | E::F32 | E::F64 => DLDataTypeCode::FLOAT,
        E::BF16 => DLDataTypeCode::BFLOAT,
        E::C64 | E::C128 => DLDataTypeCode::COMPLEX,
        E::F4E2M1FN => DLDataTypeCode::FLOAT4_E2M1FN,
        E::F6E2M3FN => DLDataTypeCode::FLOAT6_E2M3FN,
        E::F6E3M2FN => DLDataTypeCode::FLOAT6_E3M2FN,
        E::F8E3M4 => DLDataTypeCode::FLOAT8_E3M4,
        E::F8E4M3 => DLDataTypeCode::FLOAT8_E4M3,
        E::F8E4M3B11FNUZ => DLDataTypeCode::FLOAT8_E4M3B11FNUZ,
        E::F8E4M3FN => DLDataTypeCode::FLOAT8_E4M3FN,
        E::F8E4M3FNUZ => DLDataTypeCode::FLOAT8_E4M3FNUZ,
        E::F8E5M2 => DLDataTypeCode::FLOAT8_E5M2,
        E::F8E5M2FNUZ => DLDataTypeCode::FLOAT8_E5M2FNUZ,
        E::F8E8M0FNU => DLDataTypeCode::FLOAT8_E8M0FNU,
        _ => return None,
    };
    Some(DLDataType::scalar(code, element.bits() as u8))
}

fn element_type(dtype: DLDataType, flags: DlpackFlags) -> Result<ElementType> {
    let DLDataType { code, bits, lanes } = dtype;
    let Some(&element) = ElementType::ALL.iter().find(|&&each| data_type(each) == Some(dtype))
    else {
        return Err(Error::unimplemented(format!(
            "there is no element type for DLPack's type code {} with {bits} bits and {lanes} lanes",
            code.0
        )));
    };
    if bits < 8 && !flags.contains(DlpackFlags::IS_SUBBYTE_TYPE_PADDED) {
        return Err(Error::unimplemented(format!(
            "the DLPack tensor packs several {element} into a byte, and a buffer takes one in each"
        )));
    }
    Ok(element)
}

/// The DLPack device type and number of a device's memory.
pub fn device_of(device: &Device) -> Result<(u32, i32)> {
    let DLDevice { device_type, device_id } = dl_device(device)?;
    Ok((device_type.0, device_id))
}

fn dl_device(device: &Device) -> Result<DLDevice> {
    match device.address_space() {
        AddressSpace::Host => Ok(DLDevice::CPU),
        AddressSpace::Cuda { ordinal } => {
            Ok(DLDevice { device_type: DLDeviceType::CUDA, device_id: ordinal })
        }
        _ => Err(Error::unimplemented(format!("DLPack has no name for the memory of {device}"))),
    }
}

/// Waits for a buffer and makes a tensor of it, with compact strides and no byte offset.
pub fn export(buffer: &Buffer, abi: Abi, ownership: Ownership) -> Result<ManagedTensor> {
    // SAFETY: there is no stream.
    unsafe { export_to_stream(buffer, abi, ownership, None) }
}

/// Like [`export`], for a consumer that will use a GPU's buffer on a CUDA stream. When the memory
/// is shared, that stream waits for the elements, and the host need not.
///
/// # Safety
/// `stream` must be a `CUstream` of the buffer's device: 1 and 2 are the default streams.
pub unsafe fn export_to_stream(
    buffer: &Buffer,
    abi: Abi,
    ownership: Ownership,
    stream: Option<usize>,
) -> Result<ManagedTensor> {
    let element = buffer.shape().element();
    let dtype = data_type(element)
        .ok_or_else(|| Error::unimplemented(format!("DLPack has no type code for {element}")))?;
    if dtype.bits < 8 && abi == Abi::Legacy {
        return Err(Error::unimplemented(format!(
            "a buffer holds one {element} in each byte, which only a DLPack 1.x tensor can say"
        )));
    }
    // SAFETY: the caller's promise.
    let share = || unsafe { buffer.lend(stream) };
    Ok(ManagedTensor(match abi {
        Abi::Legacy => Handle::Legacy(describe(buffer, dtype, ownership, share)?),
        Abi::Versioned => Handle::Versioned(describe(buffer, dtype, ownership, share)?),
    }))
}

fn describe<M: ManagedTensorBase>(
    buffer: &Buffer,
    dtype: DLDataType,
    ownership: Ownership,
    share: impl FnOnce() -> Result<Export>,
) -> Result<Managed<M>> {
    let (shape, device) = (buffer.shape(), dl_device(buffer.device())?);
    // All that can be refused comes before the buffer is given up.
    let prepared = Dynamic::new(shape.dims(), &shape.strides()[..])
        .prepare_as::<M>()
        .map_err(|why| Error::out_of_range(format!("DLPack cannot describe {shape}: {why}")))?;
    let (memory, mut flags) = match ownership {
        Ownership::Share => (share()?, DlpackFlags::READ_ONLY),
        Ownership::Copy => {
            (buffer.copy_to_device(buffer.device())?.into_export()?, DlpackFlags::IS_COPIED)
        }
        Ownership::Take => (buffer.into_export()?, DlpackFlags::empty()),
    };
    flags.set(DlpackFlags::IS_SUBBYTE_TYPE_PADDED, dtype.bits < 8);
    let address = memory.address();
    let mut tensor = prepared.initialize(Box::new(memory));
    tensor.set_data(address.cast_mut().cast()).set_dtype(dtype).set_device(device);
    // SAFETY: the tensor owns a hold on dense memory of this shape, and is the only holder whenever
    // it is not marked read-only.
    unsafe {
        tensor.set_flags_unchecked(flags);
        Ok(tensor.finish())
    }
}

/// Makes a buffer of a tensor, and never writes to the tensor's memory. One on a GPU goes to that
/// GPU, after the work that its legacy default stream has been given.
///
/// With `copy` as `None` it shares the memory if that is dense, row-major and aligned to its
/// element, and otherwise copies. `Some(true)` always copies, and `Some(false)` fails instead.
pub fn import(tensor: ManagedTensor, device: &Device, copy: Option<bool>) -> Result<Buffer> {
    import_held(tensor, device, copy, |tensor| Box::new(tensor))
}

/// Like [`import`], for a binding that wraps the tensor to choose where its deleter runs.
#[doc(hidden)]
pub fn import_held(
    tensor: ManagedTensor,
    device: &Device,
    copy: Option<bool>,
    hold: fn(ManagedTensor) -> Box<dyn Send + Sync>,
) -> Result<Buffer> {
    if let Some(ordinal) = tensor.cuda_ordinal() {
        return cuda::import(ordinal, tensor.elements()?, hold(tensor), device, copy);
    }
    let Layout { shape, data, byte_strides: strides, .. } = tensor.layout()?;
    let is_empty = shape.element_count() == 0;
    // SAFETY: the tensor keeps its elements readable until it is dropped, and whoever made it
    // promised that nothing writes them.
    let array =
        unsafe { HostArray::from_raw_parts(shape, data, strides.as_deref(), Some(hold(tensor))) };
    if copy == Some(false) && !is_empty {
        if dl_device(device)? != DLDevice::CPU {
            let why = format!("{device} cannot share a tensor in host memory; allow a copy");
            return Err(Error::invalid_argument(why));
        }
        if array.dense_address().is_none() {
            return Err(Error::invalid_argument(format!(
                "sharing {} needs dense, row-major, aligned memory, but its address is {data:p} and \
                 its strides in bytes are {:?}; allow a copy",
                array.shape(),
                strides.unwrap_or_default()
            )));
        }
    }
    let semantics = match copy {
        Some(true) => HostBufferSemantics::ImmutableOnlyDuringCall,
        _ => HostBufferSemantics::ZeroCopy,
    };
    let buffer = device.client().buffer_from_host(array, Some(device), semantics)?;
    // A plugin may want more alignment than our own back ends do.
    if copy == Some(false) && !is_empty && buffer.export()?.address() != data {
        let shape = buffer.shape();
        let why = format!("{device} cannot share the {shape} at {data:p}; allow a copy");
        return Err(Error::invalid_argument(why));
    }
    Ok(buffer)
}
