package model

// Difference is a kernel object that is not as wanted.
type Difference struct {
	Kind  Kind
	State State
	// Service is zero for an object that belongs to none.
	Service ServiceName
	Object  string
}

// State says how an object differs.
type State string

// The states.
const (
	Missing  State = "missing"
	Unwanted State = "unwanted"
	Altered  State = "altered"
	// Foreign is another program's, where ours should be.
	Foreign State = "foreign"
)
