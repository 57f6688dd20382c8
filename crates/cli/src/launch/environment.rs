//! The variables that put a program under the shim or on the simulated GPU.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use vramtrace::internal::pytorch;
use vramtrace_sim::gpus::Gpu;

use super::libraries::{HOST, Libraries, SHIM, SIM_DRIVER, SIM_TOOLKIT};
use super::settings::{Settings, inherited};
use crate::failure::Result;

type Variables = BTreeMap<&'static str, OsString>;

pub fn traced(settings: &Settings) -> Result<Variables> {
    let options = &settings.options;
    let hooks: &[&str] = if options.host { &[HOST, SHIM] } else { &[SHIM] };
    let mut variables = for_loader(hooks, settings.sim)?;
    variables.extend(naming(settings.gpu));
    let switches = [
        ("VRAMTRACE_SERVE", options.serve),
        ("VRAMTRACE_HOST", options.host),
        ("VRAMTRACE_GUARD", options.guard),
        ("VRAMTRACE_FAIL_ON_LEAK", options.fail_on_leak),
    ];
    variables.extend(switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| (name, "on".into())));
    let paths = [("VRAMTRACE_OUTPUT", &options.output), ("VRAMTRACE_SUPPRESSIONS", &options.suppressions)];
    variables.extend(paths.into_iter().filter_map(|(name, path)| Some((name, path.clone()?.into()))));
    if options.leak_threshold != 0 || inherited("VRAMTRACE_LEAK_THRESHOLD").is_some() {
        variables.insert("VRAMTRACE_LEAK_THRESHOLD", options.leak_threshold.to_string().into());
    }
    if options.serve {
        let served = pytorch::variables_to_serve(inherited);
        variables.extend(served.into_iter().map(|(name, value)| (name, value.into())));
    }
    Ok(variables)
}

pub fn simulated(gpu: Option<&Gpu>) -> Result<Variables> {
    Ok(for_loader(&[], true)?.into_iter().chain(naming(gpu)).collect())
}

fn naming(gpu: Option<&Gpu>) -> Option<(&'static str, OsString)> {
    gpu.map(|gpu| ("VRAMTRACE_SIM_GPU", gpu.key.into()))
}

fn for_loader(hooks: &[&str], sim: bool) -> Result<Variables> {
    let simulator: &[&str] = if sim { &[SIM_DRIVER, SIM_TOOLKIT] } else { &[] };
    let libraries = Libraries::unpack(&[hooks, simulator].concat())?;
    let mut variables = Variables::new();
    let mut drivers = Vec::new();
    if sim {
        let layout = libraries.simulator()?;
        let mut search = layout.library_path.into_os_string();
        if let Some(own) = inherited("LD_LIBRARY_PATH") {
            search.extend([OsStr::new(":"), &own]);
        }
        variables.insert("LD_LIBRARY_PATH", search);
        drivers.extend(layout.preload.into_iter().map(OsString::from));
    }
    let hooks: Vec<_> = hooks.iter().map(|name| libraries.path(name).into_os_string()).collect();
    variables
        .insert("LD_PRELOAD", preload_list(&hooks, &inherited("LD_PRELOAD").unwrap_or_default(), &drivers));
    Ok(variables)
}

/// Builds `LD_PRELOAD`: our hooks, then the user's libraries (such as another malloc), then the driver.
/// AddressSanitizer must be first, so it goes before our hooks. Hooks from an outer `vramtrace run` are
/// dropped.
fn preload_list(hooks: &[OsString], own: &OsStr, drivers: &[OsString]) -> OsString {
    let name_of =
        |entry: &OsStr| Path::new(entry).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_replaced = |entry: &OsStr| {
        drivers.iter().any(|driver| driver == entry)
            || (!hooks.is_empty() && [SHIM, HOST].contains(&name_of(entry).as_str()))
    };
    let entries = own.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let (first, rest): (Vec<_>, Vec<_>) = entries
        .filter(|entry| !entry.is_empty() && !is_replaced(entry))
        .map(OsString::from)
        .partition(|entry| ["libasan", "libclang_rt.asan"].iter().any(|it| name_of(entry).starts_with(it)));
    [&first, hooks, &rest, drivers].concat().join(OsStr::new(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_libraries_stay_and_an_outer_runs_go() {
        let own = "/old/libvramtrace_preload.so libjemalloc.so:/lib/libasan.so.8::libcuda.so.1";
        let list =
            preload_list(&["/new/libvramtrace_preload.so".into()], own.as_ref(), &["libcuda.so.1".into()]);
        assert_eq!(list, "/lib/libasan.so.8:/new/libvramtrace_preload.so:libjemalloc.so:libcuda.so.1");
    }
}
