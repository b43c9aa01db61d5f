//! Stands for the TPM in a build without the feature `tpm`. There is never one.

use std::fmt;

use surety_base::{Platform, Refusal};

use crate::check::unsupported;
use crate::tpm::Challenge;
use crate::{AttesterError, Evidence};

pub(super) enum Tpm {}

impl Tpm {
    pub(super) fn open(_: Option<&str>, _: Option<Platform>) -> Result<Self, Refusal> {
        Err(unsupported(
            "this build cannot reach a TPM: install libtss2-dev and pkg-config, \
             then install this program again with `--features tpm`",
        ))
    }

    pub(super) fn azure_platform(&self) -> Option<Platform> {
        match *self {}
    }

    pub(super) fn quote_into(
        &self,
        _: &mut Evidence,
        _: &[u8],
        _: Option<&str>,
    ) -> Result<(), AttesterError> {
        match *self {}
    }

    pub(super) fn activate(&self, _: &Challenge) -> Result<Vec<u8>, AttesterError> {
        match *self {}
    }
}

impl fmt::Display for Tpm {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
