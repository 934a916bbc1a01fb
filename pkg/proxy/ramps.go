package proxy

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

// keepRamps stores what a plan hands to the Service's next.
func (f *family) keepRamps(name model.ServiceName, ramps *plan.Ramps) {
	if ramps == nil && f.ramps[name] == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.rising, name)
	f.ramps[name] = ramps
	if ramps == nil {
		delete(f.ramps, name)
	} else if !ramps.Due.IsZero() {
		f.rising[name], f.rampsDue = ramps.Due, model.Earliest(f.rampsDue, ramps.Due)
	}
}

// raiseRamps has the Services planned again whose weights are due to rise.
func (f *family) raiseRamps() {
	now := f.Now()
	if f.rampsDue.IsZero() || f.rampsDue.After(now) {
		return
	}
	f.rampsDue = time.Time{}
	for name, due := range f.rising {
		if due.After(now) {
			f.rampsDue = model.Earliest(f.rampsDue, due)
		} else {
			delete(f.rising, name)
			f.Tracker.Touch(name, f.id)
		}
	}
}
