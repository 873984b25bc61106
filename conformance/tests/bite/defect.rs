//! The planted defects, each with the cases that must catch it and words from what they must say.

macro_rules! defects {
    ($($defect:ident: $($case:ident $says:literal),+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Defect {
            /// All the wrappers, doing no harm.
            Nothing,
            /// Likewise, on the backend that has host transfers.
            NothingOnTheCpu,
            $($defect,)*
        }

        pub const CATCHES: &[(Defect, &str, &str)] = &[$($((Defect::$defect, stringify!($case), $says),)+)*];
    };
}

defects! {
    // In the backend.
    MisalignedAllocation: h1_source_may_change_after_the_call "misaligned allocation";
    OverlappingAllocations: d4_undonated_buffer_may_be_passed_twice "overlapping allocations";
    CopyLosesItsLastByte: c5_raw_download_of_any_range "wrong contents";
    LaunchDoesNothing: h10_scalars_upload_run_and_download "wrong contents";
    LaunchWritesAnArgument: d1_only_the_aliased_argument_is_deleted "wrong contents";
    LaunchCrashes: e2_no_arguments_and_no_results "crashed";
    LaunchNeverEnds: e2_no_arguments_and_no_results "did not resolve";

    // In the runtime's use of the backend.
    DoubleFree: l1_each_allocation_is_freed_once_and_promptly "double free",
        l1_random_operations_match_the_model "double free";
    Leak: l1_each_allocation_is_freed_once_and_promptly "leaked";
    FreeOfTheWrongSize: l1_each_allocation_is_freed_once_and_promptly "mismatched free";
    EarlyFree: l3_memory_outlives_work_that_is_on_the_device "early free";
    LostFences: d3_donation_waits_for_readers_that_are_on_the_device "data race",
        l1_random_operations_match_the_model "data race";
    SwallowedDeviceFault: r9_failed_launch_poisons_with_internal "should give Internal",
        l1_random_operations_survive_each_fault "wrong contents";
    IgnoredMemoryLimit: m3_limit_is_obeyed_and_nothing_is_reserved "should give ResourceExhausted";

    // In the client.
    BorrowedSourceIsAliased: h1_large_source_may_change_after_the_call "wrong contents";
    EarlyOnDone: h5_aliased_source_is_held_by_the_handle "the callback ran",
        l1_random_operations_match_the_model "wrong contents";
    LostOnDone: h7_on_done_runs_once_after_success "did not happen";
    OnDoneAfterAnError: h7_on_done_does_not_run_after_an_error "the callback ran";
    IgnoredStrides: h8_permuted_strides "wrong contents";
    WriteToAReadOnlySource: h3_donation_leaves_an_immutable_source_alone "the read-only source",
        l1_random_operations_match_the_model "a read-only source";
    IgnoredDeviceLayout: y1_device_layout_is_honoured_or_refused "the reported layout";
    EarlyViewRelease: v2_release_waits_for_the_handle_a_reader_and_a_reference "the callback ran";
    WriteToAReadOnlyView: v3_read_only_view_is_never_written "reading the foreign memory";

    // In its buffers.
    IgnoredDelete: l2_delete_marks_at_once_and_may_be_repeated "is not deleted";
    DropDoesNotDelete: l1_statistics_return_to_their_starting_values "bytes in use";
    AlwaysReady: r3_unready_buffer_may_be_executed_copied_and_downloaded "resolved too early",
        l1_random_operations_match_the_model "succeeded";
    CopyAliases: c2_copy_to_the_same_memory_space_is_real "aliases its source";
    PoisonLostInACopy: r5_copy_of_a_poisoned_buffer_is_poisoned "should give DataLoss";
    ReferenceHoldsNothing: l6_reference_keeps_address_and_contents_across_delete "wrong contents";
    IgnoredHostLayout: y2_download_writes_the_layout_asked_for "wrong contents";
    IgnoredRawOffset: c5_raw_download_of_any_range "wrong contents";
    PaddedSize: y3_padding_is_not_included "the on-device size";

    // In its executables.
    PoisonLostInALaunch: r5_poison_reaches_every_output_and_the_completion_event "should give DataLoss",
        l1_random_operations_match_the_model "lost poison";
    IgnoredDonation: d1_only_the_aliased_argument_is_deleted "is not deleted";
    IgnoredNonDonatable: d7_non_donatable_argument_stays_valid "should have stayed valid";
    RefusedLaunchConsumes: d5_bad_argument_consumes_no_donation "should have stayed valid";
    ExecuteBlocks: r3_unready_buffer_may_be_executed_copied_and_downloaded "hung";
    IgnoredCancelHandle: k1_launch_that_is_too_late_never_runs "should give Cancelled";
    IgnoredDeadline: k1_launch_that_is_too_late_never_runs "should give DeadlineExceeded";
    ConstantFingerprint: x4_fingerprint_follows_program_and_options "distinct fingerprints";

    // Between a launch and its channels.
    ChannelsMatchedByPosition: s1_callbacks_are_matched_by_channel "the transfers";
    MissingCallbackIsIgnored: s1_launch_without_a_needed_callback_is_rejected "should give InvalidArgument";
    LeakedChannels: s1_callbacks_are_let_go_when_the_launch_is_done "the number of drops";
    RepeatedSend: s2_transfers_run_once_per_op_in_token_order "the length of the transfers";
    ReceiveLosesItsLastByte: s3_stream_reports_its_sizes_and_takes_chunks "wrong contents",
        s3_c_api_stream_takes_chunks_from_another_thread "wrong contents",
        l1_random_operations_match_the_model "wrong contents";
    FailedReceiveGivesZeros: s4_chunk_that_does_not_fit_fails_the_launch "should give InvalidArgument",
        s5_receive_that_fails_or_is_dropped_fails_the_launch "should give InvalidArgument",
        l1_random_operations_match_the_model "lost poison";
    SwallowedSendError: s5_send_error_fails_the_launch "though its send failed";
    CallbacksUnderOneLock: s6_callback_may_use_the_client_with_one_worker "hung";
    StreamIsReadAhead: s7_program_runs_no_further_than_its_stream_and_sink "the number of items taken";
}

impl Defect {
    /// The example interpreter has no host transfers.
    pub fn needs_the_cpu(self) -> bool {
        let transfers = Self::ChannelsMatchedByPosition as u8..=Self::StreamIsReadAhead as u8;
        self == Self::NothingOnTheCpu || transfers.contains(&(self as u8))
    }

    /// The same wrappers and backend without the defect.
    pub fn control(self) -> Self {
        if self.needs_the_cpu() { Self::NothingOnTheCpu } else { Self::Nothing }
    }

    /// Whether it shows as something that never happens, which takes all of the suite's patience to find.
    pub fn is_found_by_waiting(self) -> bool {
        matches!(
            self,
            Self::LaunchNeverEnds
                | Self::Leak
                | Self::LostOnDone
                | Self::DropDoesNotDelete
                | Self::ExecuteBlocks
                | Self::CallbacksUnderOneLock
        )
    }
}
