package instance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestOneHolderAtATime(t *testing.T) {
	name := fmt.Sprintf("@ipvs-proxy-test-%d", os.Getpid())
	first, err := TryLock(name)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := TryLock(name); !errors.Is(err, ErrHeld) {
		t.Fatalf("a second lock: got %v, want %v", err, ErrHeld)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := Lock(ended, name); !errors.Is(err, context.Canceled) {
		t.Fatalf("waiting: got %v, want %v", err, context.Canceled)
	}
	go first.Close()
	second, err := Lock(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	if _, err := TryLock(name); !errors.Is(err, ErrHeld) {
		t.Fatalf("after the hand-over: got %v, want %v", err, ErrHeld)
	}
}
