//! Registered memory.

structures! {
    /// Whole pages that commands can name, as `iova` in the address context `lac`.
    MemoryDescriptor = "cxi_md" {
        iova: u64,
        va: u64,
        len: usize,
        lac: u8,
        page_shift: i32,
        huge_shift: i32,
        id: u32,
    }

    /// What a caller knows of the memory that it maps.
    MappingHints = "cxi_md_hints" {
        page_shift: i32,
        huge_shift: i32,
        ptg_mode: i32,
        ptg_mode_valid: bool,
        dmabuf_fd: i32,
        dmabuf_offset: u64,
        dmabuf_valid: bool,
    }
}

flags! {
    /// How to map memory.
    MapFlags: u32 {
        /// Pin all of it now. Without this it is paged on demand.
        PIN = "CXI_MAP_PIN" 1;
        /// Have the IOMMU translate.
        ATS = "CXI_MAP_ATS" 1 << 1;
        /// The NIC may write it.
        WRITE = "CXI_MAP_WRITE" 1 << 2;
        /// The NIC may read it.
        READ = "CXI_MAP_READ" 1 << 3;
        /// Fault its pages in now.
        FAULT = "CXI_MAP_FAULT" 1 << 4;
        /// Do not cache its translations.
        NO_CACHE = "CXI_MAP_NOCACHE" 1 << 5;
        /// It is another device's.
        DEVICE = "CXI_MAP_DEVICE" 1 << 9;
        /// Enter the pages that are present now.
        PREFETCH = "CXI_MAP_PREFETCH" 1 << 12;
    }
}
