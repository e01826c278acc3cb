package cluster

import (
	"sync/atomic"
	"time"
)

// A Clock is a wall clock that runs, and can be made to jump without firing a
// timer. The zero Clock tells the real time.
type Clock struct{ offset atomic.Int64 }

// Now is for a rotator's Config.
func (c *Clock) Now() time.Time { return time.Now().Round(0).Add(c.Offset()) }

// Offset returns how far ahead the clock is.
func (c *Clock) Offset() time.Duration { return time.Duration(c.offset.Load()) }

// Jump moves the clock, and with it the API server's as seen through each tap.
func (c *Clock) Jump(by time.Duration, taps ...*Tap) {
	offset := time.Duration(c.offset.Add(int64(by)))
	for _, tap := range taps {
		tap.ShiftDate(offset)
	}
}
