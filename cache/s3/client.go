package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/kernelc/kernelc/internal/base/transfer"
)

// newClient returns a client for the given settings, or for the usual ones if they are nil.
func newClient(ctx context.Context, settings *aws.Config) (_ *s3.Client, closeIdle func(), err error) {
	fromEnvironment := settings == nil
	if fromEnvironment {
		usual, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
		if err != nil {
			return nil, nil, fmt.Errorf("cannot read the AWS settings: %w", err)
		}
		settings = &usual
	}
	closeIdle = func() {}
	client := s3.NewFromConfig(*settings, func(o *s3.Options) {
		// The guard repeats requests, also those whose download is cut short.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		// Records have checksums of their own, and many services refuse the SDK's.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.Logger = logging.Nop{}
		// The SDK's last resort is the machine's role, which only Amazon would accept.
		if fromEnvironment && !atAmazon(o.BaseEndpoint) && aws.IsCredentialsProvider(o.Credentials, (*ec2rolecreds.Provider)(nil)) {
			o.Credentials = noCredentials{}
		}
		// The SDK knows by their type that anonymous credentials sign nothing.
		if o.Credentials != nil && !aws.IsCredentialsProvider(o.Credentials, aws.AnonymousCredentials{}) {
			o.Credentials = discreet{o.Credentials}
		}
		if buildable, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			transport := buildable.GetTransport()
			transport.DialContext, transport.MaxIdleConnsPerHost = transfer.Dialer(0).DialContext, 64
			// HTTP/2 would keep using a connection that has silently died.
			transport.Protocols = new(http.Protocols)
			transport.Protocols.SetHTTP1(true)
			if transport.TLSClientConfig != nil {
				transport.TLSClientConfig.NextProtos = nil
			}
			o.HTTPClient = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
			closeIdle = transport.CloseIdleConnections
		}
		if o.BaseEndpoint != nil {
			err = adaptToEndpoint(o)
		}
	})
	if err == nil && client.Options().Region == "" {
		err = errors.New("an S3 store needs AWS_REGION, or AWS_ENDPOINT_URL for a service other than Amazon's")
	}
	return client, closeIdle, err
}

// adaptToEndpoint sets what services other than Amazon's expect: they seldom have
// regions, or a DNS name for each bucket.
func adaptToEndpoint(o *s3.Options) error {
	u, err := url.Parse(*o.BaseEndpoint)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("AWS_ENDPOINT_URL must look like https://HOST:PORT")
	}
	o.UsePathStyle = !atAmazon(o.BaseEndpoint)
	if o.Region == "" {
		o.Region = "us-east-1"
	}
	return nil
}

func atAmazon(endpoint *string) bool {
	if endpoint == nil {
		return true
	}
	u, err := url.Parse(*endpoint)
	return err == nil && strings.HasSuffix(strings.TrimSuffix(u.Hostname(), ".cn"), ".amazonaws.com")
}

var errNoCredentials = errors.New("found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or see why `aws sts get-caller-identity` fails")

type noCredentials struct{}

func (noCredentials) Retrieve(context.Context) (aws.Credentials, error) {
	return aws.Credentials{}, errNoCredentials
}

// discreet hides why there are no credentials, since the SDK's error quotes the
// whole output of a credential_process that it cannot parse.
type discreet struct{ provider aws.CredentialsProvider }

func (d discreet) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := d.provider.Retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, errNoCredentials
	}
	return found, nil
}
