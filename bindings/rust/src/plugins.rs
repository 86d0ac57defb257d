//! Other vendors' PJRT plugins, as back ends.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_plugin::{Plugin, PluginBackend, Settings};

use crate::{Attribute, Client, Device, Error, KeyValueStore, Result};

/// The choices for a plugin's client. Start from `default()` and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct PluginOptions {
    /// The plugin's own options, by name.
    pub values: Vec<(String, Attribute)>,
    /// Where the processes of a job find each other. A plugin that uses one also needs the options
    /// `node_id` and `num_nodes`.
    pub store: Option<Arc<dyn KeyValueStore>>,
    /// Whether calls return before the work that they start has ended.
    pub asynchronous: bool,
    /// How many launches a device may have before the next one waits: 32.
    pub max_inflight_computations: usize,
}

impl Default for PluginOptions {
    fn default() -> Self {
        Self { values: Vec::new(), store: None, asynchronous: true, max_inflight_computations: 32 }
    }
}

impl fmt::Debug for PluginOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PluginOptions")
            .field("values", &self.values)
            .field("has_store", &self.store.is_some())
            .field("asynchronous", &self.asynchronous)
            .field("max_inflight_computations", &self.max_inflight_computations)
            .finish()
    }
}

/// A new client of the PJRT plugin at `path`. With a store, it may wait for the other processes.
///
/// # Safety
/// This runs the library's code, which must keep to the PJRT C API. It is never unloaded.
pub unsafe fn get_plugin_client(path: impl AsRef<Path>, options: &PluginOptions) -> Result<Client> {
    // SAFETY: the caller's promise.
    plugin_client(unsafe { Plugin::load(path.as_ref()) }?, options)
}

/// [`get_plugin_client`], for a plugin that is linked in. Not part of the stable API.
#[doc(hidden)]
pub fn plugin_client(plugin: &'static Plugin, options: &PluginOptions) -> Result<Client> {
    let PluginOptions { values, store, asynchronous, max_inflight_computations } = options.clone();
    let settings = Settings { options: values, store, max_inflight: max_inflight_computations };
    let backend = Box::new(PluginBackend::new(plugin, settings)?);
    Ok(Client::new(backend, asynchronous, ferrule_compiler::PASSES))
}

/// A new client for this machine's TPUs, through Google's plugin.
///
/// That is the file that `TPU_LIBRARY_PATH` names, or else `libtpu.so` on `LD_LIBRARY_PATH`.
pub fn get_tpu_client(max_inflight_computations: usize) -> Result<Client> {
    tpu_client(max_inflight_computations, None)
}

/// [`get_tpu_client`], for a binding that has packages of its own. Not part of the stable API.
#[doc(hidden)]
pub fn tpu_client(max_inflight_computations: usize, packaged: Option<PathBuf>) -> Result<Client> {
    if !(1..=i32::MAX as usize).contains(&max_inflight_computations) {
        return Err(Error::invalid_argument(format!(
            "max_inflight_computations must be from 1 to {}, not {max_inflight_computations}",
            i32::MAX
        )));
    }
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let on_search_path = || {
        let folders = variable("LD_LIBRARY_PATH")?;
        let folders = std::env::split_paths(&folders).filter(|folder| folder.is_absolute());
        folders.map(|folder| folder.join("libtpu.so")).find(|path| path.is_file())
    };
    let named = variable("TPU_LIBRARY_PATH").map(PathBuf::from);
    let advice = if named.is_some() { " (TPU_LIBRARY_PATH names that file)" } else { "" };
    let Some(path) = named.or(packaged).or_else(on_search_path) else {
        return Err(Error::not_found(
            "a TPU needs Google's plugin, libtpu.so, which was not found. Install it with \
             `pip install libtpu`, or set TPU_LIBRARY_PATH to the file",
        ));
    };
    let limit = Attribute::Integer(max_inflight_computations as i64);
    let values = vec![("max_inflight_computations".to_owned(), limit)];
    let options = PluginOptions { values, max_inflight_computations, ..Default::default() };
    // SAFETY: the user installed this library as the TPU's driver, and it is trusted as one.
    let plugin = unsafe { Plugin::load(&path) }
        .map_err(|why| Error::new(why.code(), format!("{}{advice}", why.message())))?;
    let client = plugin_client(plugin, &options)?;
    if client.platform() != TpuDevice::PLATFORM {
        let (path, platform) = (path.display(), client.platform());
        let why = format!("{path} is a plugin for {platform}, not for TPUs{advice}");
        return Err(Error::failed_precondition(why));
    }
    Ok(client)
}

/// One core of a TPU, with its place in the slice.
#[derive(Clone, PartialEq, Eq)]
pub struct TpuDevice(Device);

impl TpuDevice {
    const PLATFORM: &str = "tpu";

    /// The device as a TPU, if it is one.
    pub fn of(device: &Device) -> Option<Self> {
        (device.client().platform() == Self::PLATFORM).then(|| Self(device.clone()))
    }

    /// The device itself.
    pub fn device(&self) -> &Device {
        &self.0
    }

    fn attribute(&self, wanted: &str) -> Option<&Attribute> {
        self.0.attributes().find(|&(name, _)| name == wanted).map(|(_, value)| value)
    }

    /// Where its chip is in the slice. Empty if the plugin does not say.
    pub fn coords(&self) -> &[i64] {
        match self.attribute("coords") {
            Some(Attribute::Integers(coords)) => coords,
            _ => &[],
        }
    }

    /// Which of its chip's cores it is.
    pub fn core_on_chip(&self) -> i64 {
        match self.attribute("core_on_chip") {
            Some(&Attribute::Integer(core)) => core,
            _ => 0,
        }
    }
}

impl fmt::Debug for TpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, process, core) = (self.0.id(), self.0.process_index(), self.core_on_chip());
        let coords = self.coords().iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        write!(
            f,
            "TpuDevice(id={id}, process_index={process}, coords=({coords}), core_on_chip={core})"
        )
    }
}
