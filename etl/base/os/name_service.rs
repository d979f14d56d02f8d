//! Name look-ups from the statically linked binary.
//!
//! `/etc/nsswitch.conf` may name modules such as `mdns4_minimal`, `myhostname`, `resolve` or `systemd`.
//! A static glibc loads them all the same, and with them the machine's own glibc, which crashes the
//! process if the two versions differ. The price of leaving them out is that only they know `.local` names.

/// Has a static binary look hosts up in `/etc/hosts` and DNS, and users in `/etc/passwd`, whatever
/// `/etc/nsswitch.conf` says. Call it before any look-up, and before a second thread starts.
pub fn keep_to_built_in_sources() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }

        // `cfg(target_feature = "crt-static")` cannot tell, as only the last crate is built with that flag.
        // SAFETY: getauxval only reads. AT_BASE is the address of the dynamic linker, if there is one.
        let is_static = unsafe { nix::libc::getauxval(nix::libc::AT_BASE) } == 0;
        if is_static {
            for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
                // SAFETY: both strings end in NUL and live for ever.
                unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
            }
        }
    }
}
