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

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/abandoned"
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

func TestCallsThatHangDoNotPileUp(t *testing.T) {
	newConn := func(open func()) *Conn[int] {
		return &Conn[int]{Open: func() (int, error) { open(); return 0, nil }, Close: func(int) {}}
	}
	inCall, inOpen := newConn(func() {}), newConn(nil)
	for name, call := range map[string]func(work func()) error{
		"a call on a handle": func(work func()) error { return inCall.Do(func(int) error { work(); return nil }) },
		"opening a handle": func(work func()) error {
			defer inOpen.Reset()
			inOpen.Open = newConn(work).Open
			return inOpen.Do(func(int) error { return nil })
		},
		"a call without a handle": func(work func()) error {
			_, err := Run(func() (int, error) { work(); return 0, nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer inCall.Reset()
				var begun atomic.Int32
				hang := make(chan struct{})
				for range 10 * abandoned.Limit {
					if err := call(func() { begun.Add(1); <-hang }); !errors.Is(err, ErrStuck) {
						t.Errorf("got %v, want %v", err, ErrStuck)
					}
				}
				if begun.Load() != abandoned.Limit || !abandoned.AnyAtLimit() {
					t.Errorf("%d calls hang, and the limit is reported: %t", begun.Load(), abandoned.AnyAtLimit())
				}
				other := newConn(func() {})
				defer other.Reset()
				if err := other.Do(func(int) error { return nil }); err != nil {
					t.Errorf("another connection got %v", err)
				}

				close(hang)
				synctest.Wait()
				if err := call(func() {}); err != nil || abandoned.AnyAtLimit() {
					t.Errorf("after the calls have ended, got %v, and the limit is reported: %t", err, abandoned.AnyAtLimit())
				}
			})
		})
	}
}

func TestAHandleThatOpensTooLateIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closed atomic.Int32
		conn := &Conn[int32]{Open: func() (int32, error) { time.Sleep(2 * callDeadline); return 7, nil }, Close: closed.Store}
		err := conn.Do(func(int32) error { return nil })
		time.Sleep(2 * callDeadline)
		if !errors.Is(err, ErrStuck) || closed.Load() != 7 {
			t.Errorf("got %v, and handle %d was closed", err, closed.Load())
		}
	})
}

func TestNoCommandStartsWhileTooManyHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := make(chan struct{})
		defer close(hang)
		for range abandoned.Limit {
			abandonedCommands.Add(func() { <-hang })
		}
		if _, err := Command(nil, "true"); !errors.Is(err, ErrStuck) {
			t.Errorf("got %v, want %v", err, ErrStuck)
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
