package firewall

// Task is work that goes on beside its caller.
type Task interface {
	Ended() bool
	Wait()
}

// StartTask begins some work, and returns at once.
type StartTask func(work func()) Task

// OnGoroutines gives each task a goroutine, which calls ended last.
func OnGoroutines(ended func()) StartTask {
	return func(work func()) Task {
		task := make(goroutine)
		go func() {
			work()
			close(task)
			ended()
		}()
		return task
	}
}

type goroutine chan struct{}

func (g goroutine) Wait() { <-g }

func (g goroutine) Ended() bool {
	select {
	case <-g:
		return true
	default:
		return false
	}
}
