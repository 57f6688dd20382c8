//! Things that went wrong in the program.

use serde::{Deserialize, Serialize};

use super::{Moment, OriginId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Incident {
    OutOfMemory(OutOfMemory),
    Misuse(Misuse),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfMemory {
    pub requested_bytes: u64,
    /// The origin of the failed request. Its space names the device.
    pub origin: OriginId,
    /// What the driver said was free, if it was asked.
    pub device_free_bytes: Option<u64>,
    /// What each origin held. Pages are included, so this gives reserved bytes as well as live ones.
    pub moment: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    DoubleFree,
    InteriorFree,
    Overrun,
    Underrun,
    WriteAfterFree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Misuse {
    pub fault: Fault,
    /// The block's address and size; the size is 0 if unknown.
    pub address: u64,
    pub size: u64,
    /// Of the bad pointer or the first bad byte, from the block's start.
    pub offset: i64,
    /// `OriginId::NONE` where unknown.
    pub allocated: OriginId,
    pub freed: OriginId,
}
