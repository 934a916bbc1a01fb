package model

// Kind is a kind of kernel object, as metrics label it.
type Kind string

// The kinds of object.
const (
	KindVirtualServer Kind = "virtual_server"
	KindRealServer    Kind = "real_server"
	KindSet           Kind = "set"
	KindRules         Kind = "rules"
	KindAddress       Kind = "address"
	KindRoute         Kind = "route"
	KindSysctl        Kind = "sysctl"
)

// Kinds returns them all.
func Kinds() []Kind {
	return []Kind{KindVirtualServer, KindRealServer, KindSet, KindRules, KindAddress, KindRoute, KindSysctl}
}
