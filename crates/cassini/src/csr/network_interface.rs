//! The network interface (HNI): packet buffers, pause frames, and the state of the link.

registers! {
    /// Defaults for frames that carry no priority.
    GENERAL: General = "c_hni_cfg_gen" at 0x4100_0400;
    /// How long pauses last and how often they are repeated.
    PAUSE_TIMING: PauseTiming = "c_hni_cfg_pause_timing" at 0x4100_0478;
    /// Which pause frames are sent.
    PAUSE_SEND: PauseSend = "c_hni_cfg_pause_tx_ctrl" at 0x4100_0490;
    /// Which pause frames are obeyed.
    PAUSE_RECEIVE: PauseReceive = "c_hni_cfg_pause_rx_ctrl" at 0x4100_0498;
    /// Each priority's share of the receive buffer.
    PACKET_BUFFERS: PacketBuffer = "c_hni_cfg_pbuf" at 0x4100_0500 [8 * 8];
    /// Cassini 1: the fill levels at which each priority pauses and resumes.
    PAUSE_LEVELS_1: PauseLevels1 = "c1_hni_cfg_pfc_buf" at 0x4100_0580 [8 * 8];
    /// Cassini 2: the fill levels at which each priority pauses and resumes.
    PAUSE_LEVELS_2: PauseLevels2 = "c2_hni_cfg_pfc_buf" at 0x4100_0580 [8 * 8];
    /// The priority of each service code.
    SERVICE_PRIORITY: ServicePriority = "c_hni_cfg_dscp_pcp" at 0x4100_0800 [64 * 8];
    /// Interrupts the board's microcontroller.
    MICROCONTROLLER_CALL: MicrocontrollerCall = "c_hni_uc_sbr_intr" at 0x4100_4310;
    /// Cassini 1: the state of the link. It is up when `align_status` is the only flag.
    LINK_STATUS_1: LinkStatus1 = "c1_hni_pml_sts_rx_pcs" at 0x4180_0838;
    /// Cassini 2: the same. The NIC uses only entry 0.
    LINK_STATUS_2: LinkStatus2 = "ss2_port_pml_sts_rx_pcs_subport" at 0x4180_13a0 [4 * 8];
}

layouts! {
    /// The fields of [`GENERAL`].
    pub struct General[1] {
        word 0 {
            tx_timestamp_en: bool[1],
            rx_timestamp_en: bool[1],
            timestamp_fmt: u8[2],
            default_pcp: u8[3],
            ip_enable_dscp: bool[1],
            default_dscp: u8[6], _: 50,
        }
    }

    /// The fields of [`PAUSE_TIMING`].
    pub struct PauseTiming[1] {
        word 0 { pause_period: u16[16] = 0xffff, pause_repeat_period: u16[16] = 0xf000, _: 32, }
    }

    /// The fields of [`PAUSE_SEND`].
    pub struct PauseSend[1] {
        word 0 {
            mac_cntl_opcode: u16[16] = 1,
            mac_cntl_type: u16[16] = 0x8808,
            enable_send_pause: u8[8],
            pev: u8[8],
            enable_pause: bool[1],
            enable_pfc_pause: bool[1], _: 14,
        }
    }

    /// The fields of [`PAUSE_RECEIVE`].
    pub struct PauseReceive[1] {
        word 0 {
            enable_rec_pause: u8[8],
            pause_rec_enable: bool[1],
            pfc_rec_enable: bool[1], _: 2,
            timer_bit: u8[5], _: 47,
        }
    }

    /// The fields of [`PACKET_BUFFERS`].
    pub struct PacketBuffer[1] {
        word 0 { static_rsvd: u16[12] = 0x80, _: 4, mtu: u8[7] = 0x50, _: 41, }
    }

    /// The fields of [`PAUSE_LEVELS_1`].
    pub struct PauseLevels1[1] {
        word 0 {
            low_water: u16[11], _: 1,
            high_water: u16[11], _: 1,
            timer_bit: u8[5], _: 3,
            discard_max: u8[3], _: 1,
            resume: bool[1] WriteOnly, _: 27,
        }
    }

    /// The fields of [`PAUSE_LEVELS_2`].
    pub struct PauseLevels2[1] {
        word 0 {
            low_water: u16[12],
            high_water: u16[12],
            timer_bit: u8[5], _: 3,
            discard_max: u8[3], _: 1,
            resume: bool[1] WriteOnly, _: 27,
        }
    }

    /// The fields of [`SERVICE_PRIORITY`].
    pub struct ServicePriority[1] {
        word 0 { pcp: u8[3], _: 61, }
    }

    /// The fields of [`MICROCONTROLLER_CALL`].
    pub struct MicrocontrollerCall[1] {
        word 0 {
            intr: u8[8] SetByOne,
            send_sbr: bool[1] ReadOnly = 1,
            send_sbr_dis: bool[1], _: 54,
        }
    }

    /// The fields of [`LINK_STATUS_1`].
    pub struct LinkStatus1[1] {
        word 0 {
            am_identity_0: u8[3] ReadOnly, _: 1,
            am_identity_1: u8[3] ReadOnly, _: 1,
            am_identity_2: u8[3] ReadOnly, _: 1,
            am_identity_3: u8[3] ReadOnly, _: 1,
            am_identity_4: u8[3] ReadOnly, _: 1,
            am_identity_5: u8[3] ReadOnly, _: 1,
            am_identity_6: u8[3] ReadOnly, _: 1,
            am_identity_7: u8[3] ReadOnly, _: 1,
            am_lock: u8[8] ReadOnly,
            align_status: bool[1] ReadOnly, _: 7,
            fault: bool[1] ReadOnly,
            local_fault: bool[1] ReadOnly,
            hi_ser: bool[1] ReadOnly, _: 13,
        }
    }

    /// The fields of [`LINK_STATUS_2`].
    pub struct LinkStatus2[1] {
        word 0 {
            _: 4,
            align_status: bool[1] ReadOnly, _: 3,
            fault: bool[1] ReadOnly, _: 3,
            local_fault: bool[1] ReadOnly, _: 3,
            hi_ser: bool[1] ReadOnly, _: 47,
        }
    }
}
