//! Whether software has set up enough for the NIC to work at all, to send, and to answer.
//!
//! Rates, buffers and arbitration are not modelled, but a traffic class with none of something
//! that a packet needs moves no packets.

use huygens_cassini::csr::{
    self, command_queues as queues, connection_tables as connections, inbound_engine, list_engine,
    network_interface, outbound_engine as outbound,
};

use crate::{Defect, Nic};

/// The first outbound channel that serves command queues, and the first that serves responses.
const REQUEST_CHANNEL: usize = 0;
const RESPONSE_CHANNEL: usize = 64;
const NO_BRANCH: u8 = 7;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    /// It is out of reset, and all its RAM has been written.
    pub(crate) is_running: bool,
    /// One bit for each prefetch queue whose commands can leave the NIC.
    sending_flows: u64,
    pub(crate) can_answer: bool,
    /// Requests and target commands can reach the matching engines.
    pub(crate) can_match: bool,
}

impl Readiness {
    #[inline]
    pub(crate) fn can_send(self, prefetch_queue: u8) -> bool {
        self.sending_flows >> (prefetch_queue % 64) & 1 != 0
    }
}

impl Nic {
    /// Asking counts as using the RAM, so any that is unwritten raises its block's error flag.
    #[inline(always)]
    pub(crate) fn readiness(&mut self) -> Readiness {
        if let Some(readiness) = self.readiness { readiness } else { self.assess() }
    }

    #[cold]
    fn assess(&mut self) -> Readiness {
        let mut is_running = !self.is_in_reset();
        if is_running {
            for table in csr::ram::all(self.chip) {
                if !self.registers.is_filled(table) {
                    self.report_corrupt(table);
                    is_running = false;
                }
            }
        }
        let can_request = self.channel_works(REQUEST_CHANNEL);
        let flows = 0..queues::CHANNEL_SETS.info().entries;
        let flows = flows.filter(|&flow| can_request && self.flow_works(flow));
        *self.readiness.insert(Readiness {
            is_running,
            sending_flows: flows.fold(0, |mask, flow| mask | 1 << flow),
            can_answer: is_running
                && !self.defects.has(Defect::LinkDown)
                && self.channel_works(RESPONSE_CHANNEL)
                && self.can_receive(),
            can_match: self.registers.get(list_engine::CREDITS).rrq_cdts() > 0,
        })
    }

    fn flow_works(&self, flow: usize) -> bool {
        let registers = &self.registers;
        let class = registers.get(queues::PREFETCH_CLASS.at(flow)).pfq_tc();
        registers.get(queues::PREFETCH_THRESHOLD.at(flow)).high_thresh() > 0
            && registers.get(queues::CHANNEL_SET_FLOWS.at(flow)).fq_count() > 0
            && registers.get(queues::FLOW_RESERVATION.at(class)).max_alloc() > 0
    }

    fn channel_works(&self, channel: usize) -> bool {
        let registers = &self.registers;
        let channel = registers.get(outbound::CHANNELS.at(channel));
        let (buffers, leaf) = (usize::from(channel.bc_map()), usize::from(channel.tsc_map()));
        if buffers >= outbound::BUFFER_CLASSES.info().entries
            || leaf >= outbound::LEAVES.info().entries
        {
            return false;
        }
        let credits = registers.get(outbound::TRACKING_CREDITS.at(buffers));
        (credits.ignore_spt() || credits.spt_cdt_rsvd() > 0)
            && registers.get(outbound::BUFFER_CLASSES.at(buffers)).bc_reserv_buf_cdt() > 0
            && registers.get(outbound::LEAVES.at(leaf)).parent() != NO_BRANCH
    }

    fn can_receive(&self) -> bool {
        let registers = &self.registers;
        let class = 0_usize;
        registers.get(network_interface::PACKET_BUFFERS.at(class)).static_rsvd() > 0
            && registers.get(inbound_engine::FLOW_MAP.at(class)).put_resp_mask() != 0
            && registers.get(connections::MESSAGES_MAXIMUM.at(class)).max_limit() > 0
            && registers.get(connections::CONNECTIONS_MAXIMUM.at(class)).max_limit() > 0
    }
}
