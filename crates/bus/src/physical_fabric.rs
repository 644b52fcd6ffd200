//! A fabric that the host knows nothing about.

use huygens_cassini::NodeId;

use crate::{BusError, Network, Route};

/// The device is cabled by someone else, and its switches route by node id alone.
#[derive(Debug)]
pub(crate) struct PhysicalFabric;

impl Network for PhysicalFabric {
    fn node_id(&self) -> Option<NodeId> {
        None
    }

    fn route(&self) -> Route {
        Route::LOCAL
    }

    fn connect(&self, _: NodeId, _: &Route) -> Result<(), BusError> {
        Ok(())
    }
}
