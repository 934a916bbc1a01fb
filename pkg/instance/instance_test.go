package instance

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestTheNameHasOneHolderAtATime(t *testing.T) {
	name := fmt.Sprintf("@ipvs-proxy-test-%d", os.Getpid())
	first, err := takeName(name)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := takeName(name); !errors.Is(err, ErrHeld) {
		t.Fatalf("a second lock: got %v, want %v", err, ErrHeld)
	}
	first.Close()
	second, err := takeName(name)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	if _, err := takeName(name); !errors.Is(err, ErrHeld) {
		t.Fatalf("after the hand-over: got %v, want %v", err, ErrHeld)
	}
}
