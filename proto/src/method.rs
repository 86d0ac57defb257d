//! Every method's messages as two enums, so that one code path carries all calls.

use prost::bytes::{Buf, BufMut};
use prost::{DecodeError, EncodeError, Message};

macro_rules! messages {
    ($(#[$doc:meta])* $name:ident { $($method:ident $message:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name {
            $(#[doc = concat!("Of `", stringify!($method), "`.")] $method($message),)*
        }

        impl $name {
            /// The method that the message belongs to.
            pub fn method(&self) -> Method {
                match self { $(Self::$method(_) => Method::$method,)* }
            }

            /// The size of the wire form.
            pub fn encoded_len(&self) -> usize {
                match self { $(Self::$method(message) => message.encoded_len(),)* }
            }

            /// Appends the wire form.
            pub fn encode(&self, buffer: &mut impl BufMut) -> Result<(), EncodeError> {
                match self { $(Self::$method(message) => message.encode(buffer),)* }
            }

            /// Reads the wire form of a message of `method`.
            pub fn decode(method: Method, buffer: impl Buf) -> Result<Self, DecodeError> {
                match method { $(Method::$method => Message::decode(buffer).map(Self::$method),)* }
            }
        }

        $(
            impl From<$message> for $name {
                fn from(message: $message) -> Self {
                    Self::$method(message)
                }
            }

            impl TryFrom<$name> for $message {
                type Error = Method;

                fn try_from(any: $name) -> Result<Self, Method> {
                    match any {
                        $name::$method(message) => Ok(message),
                        other => Err(other.method()),
                    }
                }
            }
        )*
    };
}

macro_rules! methods {
    ($($method:ident $path:literal $request:ty => $response:ty,)*) => {
        /// A gRPC method. All are unary.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Method {
            $(#[doc = concat!("`", $path, "`")] $method,)*
        }

        impl Method {
            /// The name within its service.
            pub fn name(self) -> &'static str {
                match self { $(Self::$method => stringify!($method),)* }
            }

            /// The HTTP/2 path.
            pub fn path(self) -> &'static str {
                match self { $(Self::$method => $path,)* }
            }

            /// The method with this HTTP/2 path.
            pub fn from_path(path: &str) -> Option<Self> {
                match path { $($path => Some(Self::$method),)* _ => None }
            }
        }

        messages! {
            /// The argument of any method.
            Request { $($method $request,)* }
        }
        messages! {
            /// The result of any method.
            Response { $($method $response,)* }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/methods.rs"));
