package bounded

import (
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHandleIsReplacedOnlyAfterItMisbehaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var opened int
		var closed atomic.Int32
		conn := &Conn[int]{Open: func() (int, error) { opened++; return opened, nil }, Close: func(int) { closed.Add(1) }}
		hang := make(chan struct{})
		defer close(hang)
		for _, step := range []struct {
			call    func(int) error
			wantErr string
			closed  int32
		}{
			{func(int) error { return syscall.EEXIST }, "file exists", 0},
			{func(int) error { <-hang; return nil }, ErrStuck.Error(), 1},
			{func(int) error { panic("interface conversion") }, "a library panicked: interface conversion", 2},
			{func(int) error { return syscall.ENOBUFS }, "no buffer space", 3},
		} {
			err := conn.Do(step.call)
			synctest.Wait()
			if err == nil || !strings.Contains(err.Error(), step.wantErr) || closed.Load() != step.closed {
				t.Fatalf("got %v with %d handles closed, want %q with %d", err, closed.Load(), step.wantErr, step.closed)
			}
		}
		if handle, err := Call(conn, func(handle int) (int, error) { return handle, io.EOF }); handle != 4 || !errors.Is(err, io.EOF) {
			t.Fatalf("got handle %d and %v, want the fourth", handle, err)
		}
	})
}

func TestCommandReportsStandardErrorOnOneLine(t *testing.T) {
	out, err := Command([]byte("in"), "sh", "-c", "cat")
	if string(out) != "in" || err != nil {
		t.Errorf("got %q and %v", out, err)
	}
	_, err = Command(nil, "sh", "-c", "printf 'first\\nsecond\\n' >&2; exit 3")
	if err == nil || err.Error() != "sh: exit status 3: first second" || errors.Is(err, ErrStuck) {
		t.Errorf("got %v", err)
	}
}

func TestACommandThatHangsIsAbandoned(t *testing.T) {
	defer func(previous time.Duration) { commandDeadline = previous }(commandDeadline)
	commandDeadline = 50 * time.Millisecond
	if _, err := Command(nil, "sleep", "3600"); !errors.Is(err, ErrStuck) {
		t.Errorf("got %v, want %v", err, ErrStuck)
	}
}
