package supervisor

// This architecture has only the calls that take a directory.
var (
	olderOpenCalls, olderLinkCalls, olderAccessCalls []uint32
	olderHandlers                                    map[uint32]handler
	olderFileOperations                              map[uint32]fileOperation
)
