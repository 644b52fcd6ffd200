//! Region descriptors, addresses and routes.

use huygens::{Address, RegionDescriptor};
use huygens_bus::Route;
use huygens_cassini::NodeId;
use huygens_sim_fabric::tcp::Identity;

/// Reads the input as each of them. What is accepted must survive being written and read again.
pub fn descriptors(data: &[u8]) {
    let from_text = String::from_utf8_lossy(data).parse();
    for descriptor in [RegionDescriptor::from_bytes(data), from_text].into_iter().flatten() {
        assert_eq!(RegionDescriptor::from_bytes(&descriptor.to_bytes()).unwrap(), descriptor);
        assert_eq!(descriptor.to_string().parse::<RegionDescriptor>().unwrap(), descriptor);
    }
    if let Ok(address) = Address::from_bytes(data) {
        assert_eq!(address.to_bytes(), data);
    }
    if let Some(route) = Route::new(data) {
        let _ = Identity::new(NodeId::ZERO, &route, None);
    }
}
