//! The tables that are plain RAM. Their contents and check bits are random after a reset, so
//! software must write all of each before the NIC reads any.

use super::{
    CatalogIndex, command_queues as queues, connection_tables as connections, event_engine,
    list_engine, message_state, packet_tracking, portal_lookup, translation_unit,
};
use crate::Chip;

/// The tables to be filled with zeros, in the vendor's order.
const ZERO_FILLED: &[CatalogIndex] = &[
    portal_lookup::ENDPOINT_PORTALS.index(),
    portal_lookup::ETHERNET_HASHING.index(),
    portal_lookup::ETHERNET_PORTALS.index(),
    translation_unit::CONTEXTS.index(),
    translation_unit::COMMANDS.index(),
    queues::PROFILES.index(),
    queues::COUNTING_EVENT_WRITE_BACK.index(),
    queues::TRANSMIT_QUEUES.index(),
    queues::TARGET_QUEUES.index(),
    queues::GROUP_PROFILES.index(),
    queues::COUNTING_EVENT_OWNER.index(),
    queues::EVENT_QUEUE_OWNER.index(),
    queues::GROUP_CONTEXTS.index(),
    queues::PORTAL_OWNER.index(),
    list_engine::PORTALS.index(),
    list_engine::MATCH_REQUESTS.index(),
    list_engine::RENDEZVOUS_GETS.index(),
    list_engine::LIST_ENTRIES.index(),
    list_engine::RENDEZVOUS_GET.index(),
    event_engine::QUEUES.index(),
    event_engine::LONG_EVENTS.index(),
    event_engine::TIMESTAMP_ENABLE.index(),
    event_engine::COMBINING_SIDEBAND.index(),
    event_engine::COMBINING_BUFFERS.index(),
    event_engine::COMBINING_TRANSLATION.index(),
    event_engine::SOFTWARE_STATE.index(),
    event_engine::HARDWARE_STATE.index(),
    connections::SOURCE_CONNECTIONS_0.index(),
    connections::SOURCE_CONNECTIONS_1.index(),
    connections::SOURCE_CONNECTIONS_2.index(),
    connections::SOURCE_CONNECTIONS_3.index(),
    connections::SOURCE_CONNECTIONS_4.index(),
    connections::SOURCE_MESSAGES_0.index(),
    connections::SOURCE_MESSAGES_1.index(),
    packet_tracking::PACKETS.index(),
    connections::PACKET_CONNECTIONS.index(),
    connections::PACKET_SEQUENCES.index(),
    connections::TARGET_CONNECTIONS.index(),
    connections::RESULT_OWNERS_1.index(),
    connections::RESULT_OWNERS_2.index(),
    connections::RESULTS_1.index(),
    connections::RESULTS_2.index(),
    message_state::MESSAGES.index(),
];

/// The ternary lists, whose entries must be written with a key and then invalidated.
const LOOKUP_LISTS: &[CatalogIndex] = &[
    portal_lookup::ETHERNET_X.index(),
    portal_lookup::ETHERNET_Y.index(),
    portal_lookup::NETWORK_X.index(),
    portal_lookup::NETWORK_Y.index(),
    portal_lookup::ENDPOINT_X.index(),
    portal_lookup::ENDPOINT_Y.index(),
];

/// The tables of `chip` that must be filled with zeros after a reset.
pub fn zero_filled(chip: Chip) -> impl Iterator<Item = CatalogIndex> {
    ZERO_FILLED.iter().copied().filter(move |table| table.info().exists_on(chip))
}

/// Every table of `chip` that must be written after a reset, with zeros or otherwise.
pub fn all(chip: Chip) -> impl Iterator<Item = CatalogIndex> {
    zero_filled(chip).chain(LOOKUP_LISTS.iter().copied())
}
