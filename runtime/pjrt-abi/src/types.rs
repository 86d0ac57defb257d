//! The handles, enums, callbacks and structs that calls' arguments are made of.

use std::ffi::{c_int, c_void};

use ferrule_core::{Code, Result};
use ferrule_ir::{ElementType, Shape};

use crate::ExtensionBase;

opaque! {
    Buffer, Client, CopyToDeviceStream, Device, DeviceDescription, Event, Executable,
    LoadedExecutable, TopologyDescription,
}

/// A status code, numbered as [`Code`] is, with 0 for success.
pub type ErrorCode = c_int;

/// Frees what a call's results point into.
pub type Deleter<T = c_void> = Option<unsafe extern "C" fn(*mut T)>;

/// Makes an error of the plugin's own kind, for a caller's callback to return.
pub type CallbackError = unsafe extern "C" fn(ErrorCode, *const u8, usize) -> *mut Error;

/// Is given the key and value of each of an error's payloads.
pub type PayloadVisitor = unsafe extern "C" fn(*const u8, usize, *const u8, usize, *mut c_void);

/// Takes a chunk that the program sent, with the whole size and whether it is the last.
pub type SendCallback =
    unsafe extern "C" fn(*mut Chunk, *mut CallbackError, usize, bool, *mut c_void) -> *mut Error;

/// Takes a stream that it must fill and destroy.
pub type RecvCallback = unsafe extern "C" fn(*mut CopyToDeviceStream, *mut c_void);

enumeration! {
    /// How long an upload may use its source.
    HostBufferSemantics {
        IMMUTABLE_ONLY_DURING_CALL = 0,
        IMMUTABLE_UNTIL_TRANSFER_COMPLETES = 1,
        IMMUTABLE_ZERO_COPY = 2,
        MUTABLE_ZERO_COPY = 3,
    }
}

enumeration! {
    /// Which member of a [`BufferMemoryLayout`] holds.
    BufferMemoryLayoutType { TILED = 0, STRIDES = 1 }
}

enumeration! {
    /// The type of a buffer's elements.
    BufferType { INVALID = 0, TOKEN = 23 }
}

/// The element types that have a [`BufferType`], with its number.
pub const ELEMENT_TYPES: [(ElementType, u32); 30] = {
    use ElementType::*;
    [
        (Pred, 1),
        (S8, 2),
        (S16, 3),
        (S32, 4),
        (S64, 5),
        (U8, 6),
        (U16, 7),
        (U32, 8),
        (U64, 9),
        (F16, 10),
        (F32, 11),
        (F64, 12),
        (BF16, 13),
        (C64, 14),
        (C128, 15),
        (F8E5M2, 16),
        (F8E4M3FN, 17),
        (F8E4M3B11FNUZ, 18),
        (F8E5M2FNUZ, 19),
        (F8E4M3FNUZ, 20),
        (S4, 21),
        (U4, 22),
        (S2, 24),
        (U2, 25),
        (F8E4M3, 26),
        (F8E3M4, 27),
        (F8E8M0FNU, 28),
        (F4E2M1FN, 29),
        (F6E2M3FN, 32),
        (F6E3M2FN, 33),
    ]
};

impl From<ElementType> for BufferType {
    fn from(element: ElementType) -> Self {
        let found = ELEMENT_TYPES.iter().find(|&&(known, _)| known == element);
        found.map_or(Self::INVALID, |&(_, number)| Self(number))
    }
}

impl BufferType {
    /// The same type in the IR.
    pub fn element(self) -> Result<ElementType> {
        let found = ELEMENT_TYPES.iter().find(|&&(_, number)| number == self.0);
        found.map(|&(element, _)| element).ok_or_else(|| {
            ferrule_core::Error::unimplemented(format!(
                "PJRT's buffer type {} is not an element type that ferrule has",
                self.0
            ))
        })
    }

    /// The type of a tensor of these elements.
    pub fn shape(self, dims: &[i64]) -> Result<Shape> {
        let sizes = dims.iter().map(|&size| usize::try_from(size));
        let Ok(sizes) = sizes.collect::<Result<ferrule_ir::Dims, _>>() else {
            let why = format!("the sizes {dims:?} include a negative one");
            return Err(ferrule_core::Error::new(Code::InvalidArgument, why));
        };
        Ok(Shape::new(self.element()?, &sizes))
    }
}

/// The two ways to describe a layout.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub union TiledOrStrides {
    pub tiled: BufferMemoryLayoutTiled,
    pub strides: BufferMemoryLayoutStrides,
}

structs! {
    versioned {
        Program { code: *mut u8, code_size: usize, format: *const u8, format_size: usize }
        BufferMemoryLayout { layout: TiledOrStrides, r#type: BufferMemoryLayoutType }
        BufferMemoryLayoutTiled {
            minor_to_major: *const i64,
            minor_to_major_size: usize,
            tile_dims: *const i64,
            tile_dim_sizes: *const usize,
            num_tiles: usize,
        }
        BufferMemoryLayoutStrides { byte_strides: *const i64, num_byte_strides: usize }
        ExecuteOptions {
            send_callbacks: *const *const SendCallbackInfo,
            recv_callbacks: *const *const RecvCallbackInfo,
            num_send_ops: usize,
            num_recv_ops: usize,
            launch_id: c_int,
            non_donatable_input_indices: *const i64,
            num_non_donatable_input_indices: usize,
            context: *mut c_void,
            call_location: *const u8,
            num_tasks: usize,
            task_ids: *mut c_int,
            incarnation_ids: *mut i64,
            multi_slice_config: *mut c_void,
            use_major_to_minor_data_layout_for_callbacks: bool,
            hlo_output_callbacks: *mut c_void,
            num_hlo_output_callbacks: usize,
        }
        MemoryFunctionTable {
            instance_struct_size: usize,
            get_user_data: Option<unsafe extern "C" fn(*mut Memory, *const c_void) -> *mut c_void>,
            set_user_data:
                Option<unsafe extern "C" fn(*mut Memory, *const c_void, *mut c_void, Deleter)>,
        }
    }
    plain {
        // These two were opaque in older versions: only their maker may look inside.
        Error { vtable: *const ErrorFunctionTable }
        Memory { vtable: *const MemoryFunctionTable }

        ErrorFunctionTable {
            struct_size: usize,
            instance_size: usize,
            extension_start: *mut ExtensionBase,
            destroy: Deleter<Error>,
            message: Option<unsafe extern "C" fn(*const Error, *mut *const u8, *mut usize)>,
            get_code: Option<unsafe extern "C" fn(*const Error) -> ErrorCode>,
            for_each_payload:
                Option<unsafe extern "C" fn(*const Error, Option<PayloadVisitor>, *mut c_void)>,
        }
        LogicalDeviceIds { replica: c_int, partition: c_int }
        Chunk {
            data: *mut c_void,
            size: usize,
            deleter: Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>,
            deleter_arg: *mut c_void,
        }
        SendCallbackInfo {
            channel_id: i64,
            user_arg: *mut c_void,
            send_callback: Option<SendCallback>,
        }
        RecvCallbackInfo {
            channel_id: i64,
            user_arg: *mut c_void,
            recv_callback: Option<RecvCallback>,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_type_has_a_number_of_its_own() {
        for &element in ElementType::ALL {
            assert_eq!(BufferType::from(element).element(), Ok(element));
        }
        assert_eq!(BufferType::TOKEN.element().unwrap_err().code(), Code::Unimplemented);
    }
}
