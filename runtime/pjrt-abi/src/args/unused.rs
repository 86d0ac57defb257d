//! The calls that we neither make nor serve. Only their leading fields are declared.

structs! {
    versioned {
        ExecutableGetCostAnalysisArgs {}
        TopologyDescriptionCreateArgs {}
        TopologyDescriptionDestroyArgs {}
        TopologyDescriptionPlatformNameArgs {}
        TopologyDescriptionPlatformVersionArgs {}
        TopologyDescriptionGetDeviceDescriptionsArgs {}
        TopologyDescriptionSerializeArgs {}
        TopologyDescriptionAttributesArgs {}
        CompileArgs {}
        ClientTopologyDescriptionArgs {}
        ExecuteContextCreateArgs {}
        ExecuteContextDestroyArgs {}
        AsyncHostToDeviceTransferManagerDestroyArgs {}
        AsyncHostToDeviceTransferManagerTransferDataArgs {}
        ClientCreateBuffersForAsyncHostToDeviceArgs {}
        AsyncHostToDeviceTransferManagerRetrieveBufferArgs {}
        AsyncHostToDeviceTransferManagerDeviceArgs {}
        AsyncHostToDeviceTransferManagerBufferCountArgs {}
        AsyncHostToDeviceTransferManagerBufferSizeArgs {}
        AsyncHostToDeviceTransferManagerSetBufferErrorArgs {}
        AsyncHostToDeviceTransferManagerAddMetadataArgs {}
        ClientDmaMapArgs {}
        ClientDmaUnmapArgs {}
        TopologyDescriptionDeserializeArgs {}
        ClientCreateAliasBufferArgs {}
        ClientFulfillAliasBufferArgs {}
        ClientCreateErrorBufferArgs {}
        AsyncHostToDeviceTransferManagerTransferLiteralArgs {}
        BufferCopyRawToHostFutureArgs {}
        DevicePoisonExecutionArgs {}
        DeviceCreateAsyncTrackingEventArgs {}
        AsyncTrackingEventDestroyArgs {}
        BufferDonateWithControlDependencyArgs {}
        ClientLoadArgs {}
        BufferBitcastArgs {}
        TopologyDescriptionFingerprintArgs {}
        DeviceClearMemoryStatsArgs {}
        TopologyDescriptionMakeCanonicalShapeForMemorySpaceArgs {}
        TopologyDescriptionGetMemorySpaceKindIdsArgs {}
    }
}
