package main

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kernelc/kernelc/internal/service/disk"
	"github.com/kernelc/kernelc/internal/service/replica"
)

type metrics struct {
	registry        *prometheus.Registry
	requests, bytes *prometheus.CounterVec
}

func newMetrics(usage func() disk.Usage, maxSize int64) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)

	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "kernelcd_entries", Help: "Records in the store."},
		func() float64 { return float64(usage().Entries) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "kernelcd_size_bytes", Help: "Size of all records."},
		func() float64 { return float64(usage().Size) })
	add.NewGauge(prometheus.GaugeOpts{Name: "kernelcd_max_size_bytes", Help: "The size limit, or 0 for none."}).
		Set(float64(maxSize))
	add.NewCounterFunc(prometheus.CounterOpts{Name: "kernelcd_evicted_total", Help: "Records evicted."},
		func() float64 { return float64(usage().Evicted) })

	return &metrics{
		registry: registry,
		requests: add.NewCounterVec(prometheus.CounterOpts{Name: "kernelcd_requests_total", Help: "Cache requests answered."},
			[]string{"op", "code"}),
		bytes: add.NewCounterVec(prometheus.CounterOpts{Name: "kernelcd_transferred_bytes_total", Help: "Size of the records sent and received."},
			[]string{"op"}),
	}
}

// addReplica adds the metrics of a server with --store.
func (m *metrics) addReplica(r *replica.Replica) {
	add := promauto.With(m.registry)
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "kernelcd_store_up", Help: "1 if the shared store answers and takes writes, and otherwise 0."},
		func() float64 {
			if r.Status().Up {
				return 1
			}
			return 0
		})
	add.NewCounterFunc(prometheus.CounterOpts{Name: "kernelcd_store_errors_total", Help: "Requests that the shared store failed."},
		func() float64 { return float64(r.Status().Failures) })
	add.NewCounterFunc(prometheus.CounterOpts{Name: "kernelcd_store_fetched_total", Help: "Records read from the shared store."},
		func() float64 { return float64(r.Status().Fetched) })
	add.NewCounterFunc(prometheus.CounterOpts{Name: "kernelcd_replaced_total", Help: "Copies that gave way to another record."},
		func() float64 { return float64(r.Status().Replaced) })
}

func (m *metrics) observe(op string, status, size int) {
	m.requests.WithLabelValues(op, strconv.Itoa(status)).Inc()
	if size > 0 {
		m.bytes.WithLabelValues(op).Add(float64(size))
	}
}

// handler answers anyone, so it limits the work that they can cause.
func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}
